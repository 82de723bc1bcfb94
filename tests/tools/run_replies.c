// Answers questions greedily through the public API, all in one batch. The first try of each is
// cancelled. Prints a line for each answer.
//
//   run_replies MODEL MOST_TOKENS MESSAGES...
#include <stdio.h>
#include <stdlib.h>

#include "pumice.h"

static bool always(void *unused) {
    (void)unused;
    return true;
}

static const pumice_reply *begin(pumice_conversation *chat, pumice_reply_request request,
                                 pumice_error *err) {
    pumice_reply_request hasty = request;
    hasty.should_stop = always;
    pumice_error cancelled = {0};
    if (chat && !pumice_reply_begin(chat, &hasty, &cancelled) &&
        cancelled.status == PUMICE_CANCELLED)
        fputs("cancelled\n", stderr);
    return pumice_reply_begin(chat, &request, err);
}

int main(int count, char **arguments) {
    int chat_count = count - 3;
    if (chat_count < 1 || chat_count > PUMICE_MAX_CONVERSATIONS)
        return 1;
    pumice_error err = {0};
    pumice_language_options options = pumice_language_defaults();
    options.path = arguments[1];
    options.devices.backend = "cpu";
    pumice_language_model *model = pumice_language_model_open(&options, &err);
    pumice_reply_request request = pumice_reply_defaults(model);
    request.sampling.temperature = 0;
    request.most_tokens = (int)strtol(arguments[2], NULL, 10);

    pumice_conversation *chats[PUMICE_MAX_CONVERSATIONS];
    const pumice_reply *replies[PUMICE_MAX_CONVERSATIONS];
    for (int i = 0; i < chat_count; i++) {
        chats[i] = pumice_conversation_create(model, &err);
        request.messages = arguments[3 + i];
        replies[i] = begin(chats[i], request, &err);
    }
    for (int i = 0; i < chat_count && err.status == PUMICE_OK; i++) {
        while (replies[i]->end == PUMICE_REPLY_GOING)
            pumice_reply_advance(chats, chat_count, &err);
        puts(replies[i]->answer);
    }
    for (int i = 0; i < chat_count; i++)
        pumice_conversation_free(chats[i]);
    pumice_language_model_close(model);
    if (err.status != PUMICE_OK)
        fprintf(stderr, "%s\n", err.message);
    return err.status != PUMICE_OK;
}
