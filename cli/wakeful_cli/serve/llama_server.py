"""The flags of llama-server that have no counterpart among those of `wakeful serve`.

In each listing, commas separate the flags, and spaces the spellings of one flag.
"""

from typing import NamedTuple


class Listing(NamedTuple):
    reason: str
    valued: str = ""
    switches: str = ""


PASSED_ON = Listing(
    "it is for a GGUF",
    valued="""
    --cpu-mask -C, --cpu-range -Cr, --cpu-strict, --prio, --poll, --cpu-mask-batch -Cb,
    --cpu-range-batch -Crb, --cpu-strict-batch, --prio-batch, --poll-batch,

    --device -dev, --rpc, --load-mode -lm, --lazy-mode -lzm, --override-tensor -ot, --override-kv,
    --n-cpu-moe -ncmoe, --n-cpu-ffn -ncffn, --moe-cache-mib, --fit -fit, --fit-target -fitt,
    --fit-ctx -fitc, --mmproj-device -mmdev, --mtmd-batch-max-tokens,

    --rope-freq-scale, --yarn-orig-ctx, --yarn-ext-factor, --yarn-attn-factor, --yarn-beta-slow,
    --yarn-beta-fast, --control-vector, --control-vector-scaled, --control-vector-layer-range,

    --cache-ram -cram, --cache-reuse, --defrag-thold -dt, --kv-unified-per-slot,
    --ctx-checkpoints -ctxcp --swa-checkpoints, --checkpoint-every-n-tokens -cpent,
    --checkpoint-min-step -cms,

    --samplers, --sampler-seq --sampling-seq, --top-nsigma --top-n-sigma, --xtc-probability,
    --xtc-threshold, --dry-multiplier, --dry-base, --dry-allowed-length, --dry-penalty-last-n,
    --dry-sequence-breaker, --adaptive-target, --adaptive-decay, --dynatemp-range, --dynatemp-exp,

    --spec-type, --lookup-cache-static -lcs, --lookup-cache-dynamic -lcd,
    --spec-draft-n-min --draft-min --draft-n-min, --spec-draft-p-min --draft-p-min,
    --spec-draft-p-split --draft-p-split, --spec-draft-n-ubatch, --spec-draft-sampling,
    --spec-draft-type-k -ctkd --cache-type-k-draft, --spec-draft-type-v -ctvd --cache-type-v-draft,
    --spec-draft-threads -td --threads-draft, --spec-draft-threads-batch -tbd --threads-batch-draft,
    --spec-draft-cpu-mask -Cd --cpu-mask-draft, --spec-draft-cpu-range -Crd --cpu-range-draft,
    --spec-draft-cpu-strict --cpu-strict-draft, --spec-draft-prio --prio-draft,
    --spec-draft-poll --poll-draft, --spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft,
    --spec-draft-cpu-strict-batch --cpu-strict-batch-draft,
    --spec-draft-prio-batch --prio-batch-draft, --spec-draft-poll-batch --poll-batch-draft,
    --spec-draft-override-tensor -otd --override-tensor-draft,
    --spec-draft-n-cpu-moe --spec-draft-ncmoe -ncmoed --n-cpu-moe-draft,
    --spec-draft-device -devd --device-draft,
    --spec-draft-ngl -ngld --gpu-layers-draft --n-gpu-layers-draft,
    --spec-synth-len, --spec-synth-rates,
    --spec-ngram-mod-n-min, --spec-ngram-mod-n-max, --spec-ngram-mod-n-match,
    --spec-ngram-simple-size-n, --spec-ngram-simple-size-m, --spec-ngram-simple-min-hits,
    --spec-ngram-map-k-size-n, --spec-ngram-map-k-size-m, --spec-ngram-map-k-min-hits,
    --spec-ngram-map-k4v-size-n, --spec-ngram-map-k4v-size-m, --spec-ngram-map-k4v-min-hits
    """,
    switches="""
    --kv-unified -kvu, --no-kv-unified -no-kvu, --kv-offload -kvo, --no-kv-offload -nkvo,
    --cache-idle-slots, --no-cache-idle-slots, --swa-full, --no-cont-batching -nocb,
    --repack, --no-repack -nr, --direct-io -dio, --no-direct-io -ndio, --op-offload,
    --no-op-offload, --no-host, --cpu-moe -cmoe, --mmproj-offload, --check-tensors, --warmup,
    --no-warmup, --perf, --no-perf, --backend-sampling -bs, --spec-default,
    --spec-draft-cpu-moe -cmoed --cpu-moe-draft, --spec-draft-backend-sampling,
    --no-spec-draft-backend-sampling
    """,
)
"""With a GGUF, llama-server is given these. With another model they have no effect."""

WITHOUT_EFFECT = [
    Listing(
        "that is the default",
        switches="--mmap, --mmproj-auto, --ui --webui, --cache-prompt, --no-context-shift,"
        " --no-skip-chat-parsing, --no-agent -no-ag, --no-ui-mcp-proxy --no-webui-mcp-proxy,"
        " --no-log-jsonl",
    ),
    Listing(
        "set it in each request",
        valued="--seed -s, --repeat-last-n, --mirostat, --mirostat-lr, --mirostat-ent,"
        " --logit-bias -l, --reverse-prompt -r, --embd-normalize",
        switches="--ignore-eos",
    ),
    Listing(
        "Wakeful renders prompts and parses the output itself",
        valued="--reasoning-budget-message",
        switches="--no-jinja, --skip-chat-parsing, --prefill-assistant, --no-prefill-assistant,"
        " --spm-infill, --special -sp, --escape, --no-escape",
    ),
    Listing(
        "give the template its variable with --chat-template-kwargs",
        valued="--reasoning-effort",
        switches="--reasoning-preserve, --no-reasoning-preserve",
    ),
    Listing("an answer ends where the context does", "--keep", "--context-shift"),
    Listing("prefixes are always cached", "--slot-prompt-similarity -sps", "--no-cache-prompt"),
    Listing("use --persist-prefix-cache", "--slot-save-path"),
    Listing("/slots only counts requests, and is always served", switches="--no-slots"),
    Listing("no request can change the server", switches="--props"),
    Listing("`wakeful up` puts idle models to sleep", "--sleep-idle-seconds"),
    Listing(
        "the log goes to standard error, and follows WAKEFUL_LOG_LEVEL and --json-output",
        valued="--verbosity --log-verbosity, --log-file, --log-colors, --log-prompts-dir",
        switches="--log-verbose, --log-jsonl, --log-prefix, --no-log-prefix, --log-timestamps,"
        " --no-log-timestamps",
    ),
    Listing(
        "the console is Wakeful's own, and the server runs no tools",
        valued="--ui-config --webui-config, --ui-config-file --webui-config-file, --tags, --tools,"
        " --tools-runtime, --mcp-servers-config, --mcp-servers-json",
        switches="--ui-mcp-proxy --webui-mcp-proxy, --agent -ag",
    ),
    Listing(
        "only the origins of cross-origin requests can be set",
        valued="--cors-methods, --cors-headers",
        switches="--cors-credentials, --no-cors-credentials",
    ),
    Listing("a stream gets a keep-alive every few seconds", "--sse-ping-interval"),
    Listing("the server has one port of its own", "--connect-code", "--connect, --reuse-port"),
    Listing("images are never read from local files", "--media-path"),
    Listing(
        "there is no sound or video",
        valued="--model-vocoder -mv, --hf-repo-v -hfv -hfrv, --hf-file-v -hffv, --video-fps,"
        " --video-timestamp-interval, --video-ffmpeg-dir",
        switches="--tts-use-guide-tokens",
    ),
]

REFUSED = {
    "--ssl-key-file --ssl-cert-file": "there is no TLS here. Put a proxy in front",
    "--api-prefix": "the routes have no prefix. Put a proxy in front",
    "--grammar --grammar-file --json-schema -j --json-schema-file -jf": "set it in each request",
    "--lora-scaled": "load it with --lora, and give the scale in a request's `lora`",
    "--mmproj-url -mmu": "name the file with --mmproj",
    "--model-url -mu --docker-repo -dr --embd-gemma-default --fim-qwen-1.5b-default"
    " --fim-qwen-3b-default --fim-qwen-7b-default --fim-qwen-7b-spec --fim-qwen-14b-spec"
    " --fim-qwen-30b-default --gpt-oss-20b-default --gpt-oss-120b-default"
    " --vision-gemma-4b-default --vision-gemma-12b-default": "name the model with -m or -hf",
    "--models-dir --models-preset --models-max --models-memory-margin --models-autoload"
    " --no-models-autoload": "`wakeful up` serves several models",
    "--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits": "llama-server has removed it",
    "--version": "run `wakeful --version`",
    "--usage": "use --help",
    "--license --list-devices --cache-list -cl --completion-bash": "ask llama-server itself",
}
"""A server that started without these would not be the one that was asked for."""
