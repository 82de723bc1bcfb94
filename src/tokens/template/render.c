// Walks a template's tree.
#include <stdlib.h>

#include "tokens/template/builtins.h"
#include "tokens/template/syntax.h"

enum { DEFAULT_STEPS = 1 << 25 };

// Each round of a loop, call of a macro and captured block has its own. An `if` has none.
typedef struct scope {
    value variables; // a dict
    struct scope *outer;
} scope;

typedef enum { GO_ON, LEAVE_LOOP, NEXT_ROUND } flow;

static value evaluate(run *r, scope *s, const node *n);
static flow execute(run *r, scope *s, const node *statements, builder *out);

// After a failure nothing is stored, so any scope will do.
static scope *new_scope(run *r, scope *outer) {
    scope *s = run_allocate(r, 1, sizeof *s);
    if (!s)
        return outer;
    *s = (scope){new_collection(r, DICT), outer};
    return s;
}

static void be_at(run *r, const node *n) {
    if (!failed(r->err))
        r->line = n->line;
}

static value look_up(run *r, const scope *s, value name) {
    for (; s && spend(r, 1); s = s->outer) {
        const value *found = find_entry(r, s->variables, name);
        if (found)
            return *found;
    }
    builtin_function *global = find_global(name.text.span);
    return global ? (value){FUNCTION, .function = {global, NULL}} : undefined(name.text.span);
}

static void assign(run *r, scope *s, const node *target, value v) {
    if (target->kind == NODE_NAME) {
        put_entry(r, s->variables, target->constant, v);
    } else if (target->kind == NODE_ATTRIBUTE) {
        value owner = look_up(r, s, target->part[0]->constant);
        if (owner.kind == NAMESPACE)
            put_entry(r, owner, target->constant, v);
        else
            refuse_value(r, owner, "is not a namespace, so its attributes cannot be set");
    } else {
        value items = items_of(r, v);
        const node *part = target->part[0];
        size_t i = 0;
        for (; part && i < member_count(items); part = part->next)
            assign(r, s, part, items.members->items[i++]);
        if (part || i < member_count(items))
            fail(r->err, "%zu values are too %s to unpack", member_count(items),
                 part ? "few" : "many");
    }
}

static value evaluate_or_none(run *r, scope *s, const node *n) {
    return n ? evaluate(r, s, n) : NONE_VALUE;
}

static value evaluate_collection(run *r, scope *s, const node *n, value_kind kind) {
    value result = new_collection(r, kind);
    const node *entry = n->part[1];
    for (const node *item = n->part[0]; item && !failed(r->err); item = item->next) {
        value v = evaluate(r, s, item);
        if (entry) {
            put_entry(r, result, v, evaluate(r, s, entry));
            entry = entry->next;
        } else {
            add_item(r, result, v);
        }
    }
    return result;
}

// `named` receives the dict to which the result points.
static arguments evaluate_arguments(run *r, scope *s, const node *given, value *named) {
    if (!given)
        return (arguments){0};
    value list = new_collection(r, LIST);
    *named = new_collection(r, DICT);
    for (; given && !failed(r->err); given = given->next) {
        if (given->kind == NODE_KEYWORD)
            put_entry(r, *named, given->constant, evaluate(r, s, given->part[0]));
        else
            add_item(r, list, evaluate(r, s, given));
    }
    return member_count(list) ? (arguments){list.members->items, list.members->count, named}
                              : (arguments){.named = named};
}

static value capture(run *r, scope *s, const node *statements) {
    builder out = {0};
    execute(r, s, statements, &out);
    return built(&out);
}

static value call_macro(run *r, value macro, arguments a) {
    const node *definition = macro.macro.definition;
    scope *s = new_scope(r, macro.macro.scope);
    size_t index = 0, named = 0;
    for (const node *p = definition->part[0]; p && !failed(r->err); p = p->next, index++) {
        const value *given = index < a.count ? &a.items[index]
                             : a.named       ? find_entry(r, *a.named, p->constant)
                                             : NULL;
        named += given && index >= a.count;
        put_entry(r, s->variables, p->constant,
                  given        ? *given
                  : p->part[0] ? evaluate(r, s, p->part[0])
                               : undefined(name_of(p)));
    }
    if (index < a.count || (a.named && named < member_count(*a.named)))
        fail(r->err, "the macro '%.*s' gets an argument that it does not take",
             QUOTED(name_of(definition)));
    return capture(r, s, definition->part[1]);
}

static value evaluate_call(run *r, scope *s, const node *n) {
    value subject = evaluate(r, s, n->part[0]), named;
    arguments a = evaluate_arguments(r, s, n->part[1], &named);
    be_at(r, n);
    if (failed(r->err))
        return NOTHING;
    if (n->kind == NODE_FILTER)
        return apply_filter(r, name_of(n), subject, a);
    if (n->kind == NODE_TEST)
        return flag_value(apply_test(r, name_of(n), subject, a));
    if (subject.kind == MACRO)
        return call_macro(r, subject, a);
    if (subject.kind != FUNCTION)
        return refuse_value(r, subject, "cannot be called");
    return subject.function.call(r, subject.function.self ? *subject.function.self : NOTHING, a);
}

static value evaluate_comparison(run *r, scope *s, const node *n) {
    value left = evaluate(r, s, n->part[0]);
    for (const node *operand = n->part[1]; operand; operand = operand->next) {
        value right = evaluate(r, s, operand->part[0]);
        if (failed(r->err) || !is_true(operate(r, operand->op, left, right)))
            return flag_value(false);
        left = right;
    }
    return flag_value(true);
}

// For the nodes that begin by evaluating their first part.
static value evaluate_after(run *r, scope *s, const node *n, value first) {
    switch (n->kind) {
    case NODE_ATTRIBUTE:
        return get_attribute(r, first, name_of(n));
    case NODE_ITEM:
        return get_item(r, first, evaluate(r, s, n->part[1]));
    case NODE_SLICE: {
        value start = evaluate_or_none(r, s, n->part[1]), end = evaluate_or_none(r, s, n->part[2]);
        return get_slice(r, first, start, end, evaluate_or_none(r, s, n->part[3]));
    }
    case NODE_NOT:
        return flag_value(!is_true(first));
    case NODE_AND:
    case NODE_OR:
        return is_true(first) == (n->kind == NODE_OR) ? first : evaluate(r, s, n->part[1]);
    case NODE_CHOICE: {
        const node *chosen = n->part[is_true(first) ? 1 : 2];
        return chosen ? evaluate(r, s, chosen) : NOTHING;
    }
    default:
        return operate(r, n->op, first, evaluate(r, s, n->part[1]));
    }
}

static value evaluate_node(run *r, scope *s, const node *n) {
    switch (n->kind) {
    case NODE_CONSTANT:
        return n->constant;
    case NODE_NAME:
        return look_up(r, s, n->constant);
    case NODE_LIST:
        return evaluate_collection(r, s, n, LIST);
    case NODE_TUPLE:
        return evaluate_collection(r, s, n, TUPLE);
    case NODE_DICT:
        return evaluate_collection(r, s, n, DICT);
    case NODE_CALL:
    case NODE_FILTER:
    case NODE_TEST:
        return evaluate_call(r, s, n);
    case NODE_COMPARE:
        return evaluate_comparison(r, s, n);
    case NODE_CAPTURE:
        return capture(r, new_scope(r, s), n->part[0]);
    default:
        return evaluate_after(r, s, n, evaluate(r, s, n->part[0]));
    }
}

static value evaluate(run *r, scope *s, const node *n) {
    be_at(r, n);
    if (!enter(r))
        return NOTHING;
    value result = evaluate_node(r, s, n);
    leave(r);
    return failed(r->err) ? NOTHING : result;
}

// The items that pass the loop's condition.
static value start_loop(run *r, scope *s, const node *n) {
    value items = items_of(r, evaluate(r, s, n->part[1])), loop = new_collection(r, LOOP);
    if (failed(r->err))
        return NOTHING;
    if (!n->part[2]) {
        *loop.members = *items.members;
        return loop;
    }
    scope *trial = new_scope(r, s);
    for (size_t i = 0; i < member_count(items) && !failed(r->err); i++) {
        assign(r, trial, n->part[0], items.members->items[i]);
        if (is_true(evaluate(r, trial, n->part[2])))
            add_item(r, loop, items.members->items[i]);
    }
    return loop;
}

static flow execute_loop(run *r, scope *s, const node *n, builder *out) {
    value loop = start_loop(r, s, n);
    // As in Jinja2, `else` runs unless some round has reached its end.
    bool has_finished_round = false;
    for (size_t i = 0; i < member_count(loop) && !failed(r->err); i++) {
        scope *round = new_scope(r, s);
        loop.members->position = i;
        be_at(r, n);
        put_entry(r, round->variables, word_value("loop"), loop);
        assign(r, round, n->part[0], loop.members->items[i]);
        flow next = execute(r, round, n->part[3], out);
        has_finished_round |= next == GO_ON;
        if (next == LEAVE_LOOP)
            break;
    }
    return has_finished_round || !n->part[4] ? GO_ON : execute(r, new_scope(r, s), n->part[4], out);
}

static flow execute_one(run *r, scope *s, const node *n, builder *out) {
    switch (n->kind) {
    case NODE_PRINT:
        add_printed(r, out, evaluate(r, s, n->part[0]));
        return GO_ON;
    case NODE_IF:
        for (const node *branch = n->part[0]; branch; branch = branch->next)
            if (!branch->part[0] || is_true(evaluate(r, s, branch->part[0])))
                return execute(r, s, branch->part[1], out);
        return GO_ON;
    case NODE_FOR:
        return execute_loop(r, s, n, out);
    case NODE_SET:
        assign(r, s, n->part[0], evaluate(r, s, n->part[1]));
        return GO_ON;
    case NODE_MACRO:
        put_entry(r, s->variables, n->constant, (value){MACRO, .macro = {n, s}});
        return GO_ON;
    default:
        return n->kind == NODE_BREAK ? LEAVE_LOOP : NEXT_ROUND;
    }
}

static flow execute(run *r, scope *s, const node *statements, builder *out) {
    flow next = GO_ON;
    for (const node *n = statements; n && next == GO_ON && enter(r); n = n->next) {
        be_at(r, n);
        next = execute_one(r, s, n, out);
        leave(r);
    }
    return next;
}

static value variables_from(run *r, const json *object, bool is_foreign) {
    return json_kind_of(object) == KIND_OBJECT ? from_json(r, object, is_foreign)
                                               : new_collection(r, DICT);
}

rendering template_render(const text_template *t, template_input input, error *err) {
    if (failed(err))
        return (rendering){0};
    run r = {.err = err,
             .steps_left = input.most_steps ? input.most_steps : DEFAULT_STEPS,
             .line = 1,
             .now = input.now ? input.now : time(NULL)};
    scope foreign = {variables_from(&r, input.foreign, true), NULL};
    scope own = {variables_from(&r, input.own, false), &foreign};
    builder out = {0};
    execute(&r, &own, t->statements, &out);
    error_prefix(err, "line %d", r.line);

    rendering result = {NEW(char, out.length + 1, err), NEW(bool, out.length, err), out.length};
    if (failed(err)) {
        rendering_free(&result);
    } else if (out.length) {
        memcpy(result.text, out.bytes, out.length);
        memcpy(result.is_foreign, out.is_foreign, out.length);
    }
    arena_free(&r.pool);
    return result;
}

void rendering_free(rendering *result) {
    free(result->text);
    free(result->is_foreign);
    *result = (rendering){0};
}
