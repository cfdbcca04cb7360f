"""The program that holds llama.cpp's server. It ends when its standard input is closed."""

import json
import os
import sys


def main() -> None:
    options = json.loads(sys.argv[1])
    sys.path.append(options["site"])
    import xllamacpp

    has_gpu = options["gpu"] and any(
        "GPU" in device["type"].name for device in xllamacpp.get_device_info()
    )
    params = xllamacpp.CommonParams()
    params.model.path, params.hostnames = options["weights"], [options["socket"]]
    params.n_ctx, params.n_gpu_layers = options["context_tokens"], -1 if has_gpu else 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = options["threads"]
    params.slot_save_path, params.cache_ram_mib = options["prompts"] + os.sep, 512
    # A cut takes effect between two batches of the prompt.
    params.n_batch = params.n_ubatch = 512 if has_gpu else 128
    params.ui = params.warmup = False
    params.verbosity, params.n_threads_http = 1, 4
    # Mapped weights would be in memory twice, as the CPU's kernels rearrange them.
    params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    if lookup := options["lookup"]:
        kinds = xllamacpp.common_speculative_type
        params.speculative.types = [kinds.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
        params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = lookup
    _server = xllamacpp.Server(params)
    print("ready", flush=True)
    sys.stdin.read()
    os._exit(0)  # The server's own shutdown waits for a reply that is being written.


if __name__ == "__main__":
    main()
