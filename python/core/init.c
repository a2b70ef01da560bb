/* Puts the module together. */
#include "core.h"

PyMODINIT_FUNC PyInit__core(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "galop._core", .m_size = -1};
  PyMethodDef *tables[] = {comm_functions,   device_functions,  function_functions,
                           memory_functions, module_functions,  packing_functions,
                           ref_functions,    request_functions, session_functions,
                           tensor_functions, weights_functions};
  PyObject *core = PyModule_Create(&definition);
  bool made = core && object_class_create(core) && packing_create(core) &&
              PyModule_AddStringConstant(core, "version", galop_version()) == 0 &&
              PyModule_AddIntConstant(core, "RESTORE", GALOP_CALL_RESTORE) == 0 &&
              PyModule_AddIntConstant(core, "UNRECORDED", GALOP_CALL_UNRECORDED) == 0 &&
              PyModule_AddIntConstant(core, "default_timeout", (long)GALOP_DEFAULT_TIMEOUT) == 0;
  for (size_t i = 0; made && i < sizeof tables / sizeof(void *); i++)
    made = PyModule_AddFunctions(core, tables[i]) == 0;
  if (!made)
    Py_CLEAR(core);
  return core;
}
