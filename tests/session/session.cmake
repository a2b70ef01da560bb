add_test_module(serving session/serving.c)
target_link_libraries(serving PRIVATE ${CMAKE_DL_LIBS})
