add_test_module(serving session/serving.c)
