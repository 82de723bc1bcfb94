// The flags that sd-server and llama-server add to those of their command lines.
#include "option_rows.h"

const option_row server_rows[] = {
    {"-m --model", "NAME",
     "A picture or language model: a set, a file or a folder; may be repeated",
     STORED(KIND_PATHS, serve.models)},
    {"--models-dir", "DIR",
     "Serve the models in this folder (default: without a model, those of 'pumice pull')",
     PATH(serve.folder)},
    {"-a --alias", "LIST", "The names of the models that the flags give, in their order",
     STORED(KIND_LIST, serve.aliases)},
    {"--yes", NULL, "Download a set's missing files without asking", SWITCH(may_download)},
    {"--host --listen-ip", "ADDRESS", "Where to listen (default: 127.0.0.1)", TEXT(serve.host)},
    {"-l", "ADDRESS", "The same, but for llama-server", TEXT(serve.host),
     .except = FOR_LLAMA_SERVER},
    {"--port --listen-port", "N", "0 picks a free one (default: 8080; as sd-server, 1234)",
     INTEGER(serve.port, 0, 65535)},
    {"--api-key", "LIST", "The keys that clients must bring one of (default: $LLAMA_API_KEY)",
     TEXT(serve.keys)},
    {"--api-key-file", "FILE", "More keys, one on each line", PATH(serve.key_file)},
    {"--allow-origin --cors-origins", "LIST",
     "Other sites whose pages may call the server, as in http://localhost:3000",
     STORED(KIND_LIST, serve.allowed_origins)},
    {"--allow-host", "LIST",
     "Other names that the server is reached by, as in host.docker.internal",
     STORED(KIND_LIST, serve.allowed_hosts)},
    {"--max-queue", "N", "The most requests that wait or run; more get 429 (default: 64)",
     INTEGER(serve.queue_length, 1, 256)},
    {"-np --parallel", "N", "The most chats in one batch (default: -1, which leaves it to pumice)",
     INTEGER(serve.parallel_chats, -1, PUMICE_MAX_CONVERSATIONS)},
    {"-to --timeout", "N", "Seconds after which a silent connection is closed (default: 60)",
     INTEGER(serve.idle_seconds, 1, 1000000)},
    {"--serve-html-path", "FILE", "A page to serve in place of pumice's own",
     PATH(serve.page_file)},
    {"--no-webui --no-ui", NULL, "Serve no page", SWITCH(serve.hides_page)},
    {"--webui --ui", NULL, "Serve it, as is the default", CLEAR(serve.hides_page)},
    {0},
};

const option_row server_idle_rows[] = {
    {"--metrics -cb --cont-batching --cache-prompt --models-autoload -kvu --kv-unified", NULL,
     "The server is always so", IDLE(KIND_SWITCH)},
    {"--slots --no-slots --props -no-kvu --no-kv-unified --cache-idle-slots --no-cache-idle-slots",
     NULL, "Chats have no slots of a fixed size", IDLE(KIND_SWITCH)},
    {"--cache-reuse -sps --slot-prompt-similarity --models-max --sleep-idle-seconds -dt "
     "--defrag-thold",
     "X", "The server decides what it keeps", IDLE(KIND_REAL)},
    {"--threads-http", "N", "Each connection has a thread", IDLE(KIND_INTEGER)},
    {0},
};

const option_row server_unbuilt_rows[] = {
    {"--ssl-key-file --ssl-cert-file", "FILE", "HTTPS", UNBUILT},
    {"--api-prefix --path --media-path", "PATH", "other paths", UNBUILT},
    {"--embedding --embeddings --rerank --reranking", NULL, "embeddings", UNBUILT_SWITCH},
    {"--pooling", "TYPE", "embeddings", UNBUILT},
    {"--slot-save-path", "DIR", "keeping a cache in a file", UNBUILT},
    {"--models-preset", "FILE", "flags for each model of a folder", UNBUILT},
    {"-nocb --no-cont-batching --no-cache-prompt", NULL, "chats without batching or a cache",
     UNBUILT_SWITCH},
    {0},
};
