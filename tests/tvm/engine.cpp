// engine thread|process: drives workers as a C++ engine for Disco does, MLC-LLM's for one. It runs
// in the folder that models.py has filled, prints the workers' device, and is its own process
// worker.
#include <galop/disco.hpp>

#include <tvm/ffi/container/array.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/runtime/disco/builtin.h>
#include <tvm/runtime/disco/disco_worker.h>

#include <iostream>

namespace ffi = tvm::ffi;
using namespace tvm::runtime;
using Floats = std::vector<float>;

#define EXPECT TVM_FFI_ICHECK

namespace {

constexpr DLDataType float32 = {kDLFloat, 32, 1};
constexpr DLDevice cpu = {kDLCPU, 0};

Tensor tensor_of(const Floats &values, DLDevice device = cpu) {
  Tensor tensor = Tensor::Empty({static_cast<int64_t>(values.size())}, float32, device);
  tensor.CopyFromBytes(values.data(), values.size() * sizeof(float));
  return tensor;
}

Floats floats_of(const Tensor &tensor) {
  Floats values(static_cast<size_t>(tensor->shape[0]));
  tensor.CopyToBytes(values.data(), values.size() * sizeof(float));
  return values;
}

// The sum over its group of each worker's {id, workers, groups}, read back with no sync.
Tensor sum_in_group() {
  const DiscoWorker *worker = DiscoWorker::ThreadLocal();
  EXPECT(worker->ccl == "nccl" && worker->register_file.empty() && !worker->channel);
  EXPECT(worker->local_worker_id == WorkerId());
  Tensor own =
      tensor_of({static_cast<float>(worker->worker_id), static_cast<float>(worker->num_workers),
                 static_cast<float>(worker->num_groups)},
                worker->default_device);
  Tensor sum = Tensor::Empty({3}, float32, worker->default_device);
  AllReduce(own, ReduceKind::kSum, true, sum);
  return tensor_of(floats_of(sum));
}

bool has_mlp(const ffi::Module &module) {
  return module->GetFunction("mlp").has_value();
}

template <typename Action> bool fails_with(const std::string &fragment, Action action) {
  try {
    action();
  } catch (const ffi::Error &error) {
    return error.message().find(fragment) != std::string::npos;
  }
  return false;
}

template <typename... Args> DRef call(const Session &session, const char *name, Args &&...args) {
  return session->CallPacked(session->GetGlobalFunc(name), std::forward<Args>(args)...);
}

Floats floats_on(const DRef &dref, int worker) {
  return floats_of(dref->DebugGetFromRemote(worker).cast<Tensor>());
}

void check_modules(const Session &session) {
  DRef module = call(session, "runtime.disco.load_vm_module", "sharded2.so",
                     ffi::Optional<DLDevice>(std::nullopt));
  EXPECT(has_mlp(module->DebugGetFromRemote(0).cast<ffi::Module>()));
  EXPECT(call(session, "has_mlp", module)->DebugGetFromRemote(3).cast<bool>());
  for (bool exists : {true, false}) {
    DRef function = call(session, "ffi.ModuleGetFunction", module, exists ? "mlp" : "none", true);
    EXPECT((function->DebugGetFromRemote(0).cast<ffi::Function>() != nullptr) == exists);
  }
}

void check_tensors(const Session &session, DLDevice device) {
  DRef x = call(session, "runtime.disco.empty", ffi::Shape{2}, float32, nullptr, false, true);
  session->CopyToWorker0(tensor_of({1, 2}, device), x);
  call(session, "runtime.disco.broadcast_from_worker0", x, false, x);
  EXPECT(floats_on(x, 3) == (Floats{1, 2}));

  // Worker 0's is the live one.
  x->DebugGetFromRemote(0).cast<Tensor>().CopyFrom(tensor_of({3, 4}));
  Tensor copy = tensor_of({0, 0}, device);
  session->CopyFromWorker0(copy, x);
  EXPECT(floats_of(copy) == (Floats{3, 4}));

  x->DebugCopyFrom(2, tensor_of({5, 6}));
  DRef room = call(session, "runtime.disco.empty", ffi::Shape{9}, float32, nullptr, true, false);
  DRef sent =
      call(session, "mlc.multi_gpu.SendFromLastGroupToWorker0", x, room, ffi::Shape{2}, float32);
  EXPECT(floats_on(sent, 0) == (Floats{5, 6}));
  room->DebugCopyFrom(1, "no tensor");
  EXPECT(room->DebugGetFromRemote(1).cast<ffi::String>() == "no tensor");
}

void drive(const Session &session) {
  EXPECT(session->GetNumWorkers() == 4);
  EXPECT(fails_with("too few", [&] { session->InitCCL("nccl", {0}); }));
  session->InitCCL("nccl", {0, 0, 0, 0});
  auto device = call(session, "runtime.disco.device")->DebugGetFromRemote(0).cast<DLDevice>();
  std::cout << (device.device_type == kDLCUDA ? "cuda\n" : "cpu\n");

  DRef sums = call(session, "test.sum_in_group");
  EXPECT(floats_on(sums, 1) == (Floats{1, 8, 4}) && floats_on(sums, 2) == (Floats{5, 8, 4}));
  check_modules(session);
  check_tensors(session, device);
  Session other = galop::disco::ThreadedSession(1);
  EXPECT(fails_with("another session", [&] { call(other, "has_mlp", sums); }));

  call(session, "has_mlp", 1);
  EXPECT(fails_with("ffi.Module", [&] { session->SyncWorker(0); }));
  EXPECT(fails_with("ffi.Module", [&] { session->Shutdown(); }));
}

void drive_own_workers() {
  galop_session_t *workers;
  EXPECT(galop_session_create(nullptr, &workers) == GALOP_OK);
  Session session = galop::disco::SessionOn(workers);
  galop_release(workers);
  EXPECT(floats_on(call(session, "test.sum_in_group"), 0) == (Floats{0, 1, 1}));
}

} // namespace

int main(int argc, char **argv) try {
  ffi::reflection::GlobalDef().def("test.sum_in_group", sum_in_group).def("has_mlp", has_mlp);
  if (argc != 2)
    return galop_worker_serve(argc, argv);
  drive(std::string(argv[1]) == "thread" ? galop::disco::ThreadedSession(4, 2)
                                         : galop::disco::ProcessSession(4, 2, argv[0]));
  drive_own_workers();
  return 0;
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
