# inside_test() comes from ../unit. On a GPU, run it without MPS: see isolated.c there.
inside_test(ferry-test-soak soak.c traffic.c ../transfers/modes.c ../unit/recorder.c
  WRAP fy_stream_resolve fy_capture_follow)
suite(cpu.soak PROGRAM ferry-test-soak CASES soak)
suite(cpu.long_soak PROGRAM ferry-test-soak FULL LABELS soak CASES soak)
suite(gpu.long_soak PROGRAM ferry-test-soak ENV TEST_ISOLATED=on FULL LABELS soak CASES soak)
