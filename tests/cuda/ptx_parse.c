/* Turns one entry of some PTX into instructions. */
#include "ptx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIND(word, ...) find(word, (const char *const[]){__VA_ARGS__, NULL})

static _Noreturn void unknown(const char *word) {
    fprintf(stderr, "%s\n", word);
    misuse("the interpreter does not know that part of the PTX");
}

static int find(const char *word, const char *const *words) {
    for (int index = 0; words[index]; index++)
        if (!strcmp(word, words[index]))
            return index;
    return -1;
}

/* The number at the end of a register, a label or a parameter. */
static int number_of(const char *word, int limit) {
    int number = atoi(strchr(word, '_') ? strrchr(word, '_') + 1 : word + strcspn(word, "0123456789"));
    if (number >= limit)
        unknown(word);
    return number;
}

static int slot_of(struct kernel *kernel, const char *word) {
    if (word[0] == '%') {
        char kind[8];
        snprintf(kind, sizeof kind, "%.*s", (int)strcspn(word, "0123456789"), word);
        int special = FIND(word, "%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x");
        int row = FIND(kind, "%p", "%rs", "%r", "%rd", "%f", "%fd");
        if (special < 0 && row < 0)
            unknown(word);
        return special >= 0 ? special : REGISTER_SLOTS + row * NUMBERED_MAX + number_of(word, NUMBERED_MAX);
    }
    if (strstr(word, "_param_"))
        return PARAMETER_SLOTS + number_of(word, kernel->parameters);
    char *end;
    bool is_float = word[0] == '0' && (word[1] == 'f' || word[1] == 'd');
    uint64_t value = is_float ? strtoull(word + 2, &end, 16) : strtoull(word, &end, 10);
    if (*end || kernel->constant_count == CONSTANTS_MAX)
        unknown(word);
    kernel->constants[kernel->constant_count] = value;
    return CONSTANT_SLOTS + kernel->constant_count++;
}

/* Such as `setp.lt.f32`. Rounding to nearest is all that there is here. */
static void parse_name(struct instruction *instruction, char *name) {
#define NAME(name) #name,
    static const char *const opcodes[] = {EACH_OPCODE(NAME) NULL};
    int opcode = find(strsep(&name, "."), opcodes), types = 0;
    if (opcode < 0)
        unknown(name ? name : "an instruction");
    instruction->opcode = opcode;
    for (char *word; (word = strsep(&name, "."));) {
        int outcomes = FIND(word, "", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan");
        if (outcomes > 0)
            instruction->outcomes = outcomes;
        else if (strchr("busf", word[0]) && atoi(word + 1) && types < 2)
            instruction->types[types++] = (struct type){word[0], atoi(word + 1)};
        else if (!strcmp(word, "v4"))
            instruction->lanes = 4;
        else if (!strcmp(word, "wide"))
            instruction->is_wide = true;
        else if (!strcmp(word, "param"))
            instruction->opcode = OP_mov;
        else if (FIND(word, "rn", "lo", "uni", "to", "global") < 0)
            unknown(word);
    }
}

static struct instruction parse_instruction(struct kernel *kernel, char *word, char **rest) {
    static const char *const gaps = " \t,;[]{}";
    struct instruction instruction = {.lanes = 1};
    if (word[0] == '@') {
        instruction.is_negated = word[1] == '!';
        instruction.guard = slot_of(kernel, word + 1 + instruction.is_negated);
        word = strtok_r(NULL, gaps, rest);
    }
    parse_name(&instruction, word);
    for (int index = 0; index < 5 && (word = strtok_r(NULL, gaps, rest)); index++) {
        char *operand = strsep(&word, "+");
        if (word)
            instruction.offset = atoll(word);
        if (instruction.opcode == OP_bra)
            instruction.offset = number_of(operand, NUMBERED_MAX);
        else
            instruction.slots[index] = slot_of(kernel, operand);
    }
    return instruction;
}

struct kernel *parse_kernel(const char *ptx, const char *name) {
    char head[64];
    snprintf(head, sizeof head, ".entry %s(", name);
    const char *start = strstr(ptx, head);
    if (!start)
        return NULL;
    char *text = strndup(start, strstr(start, "\n}") - start), *lines = text, *line, *rest;
    size_t line_count = 0;
    for (const char *at = text; (at = strchr(at + 1, '\n'));)
        line_count++;
    struct kernel *kernel = calloc(1, sizeof *kernel + line_count * sizeof *kernel->code);
    for (int length = 0; (line = strsep(&lines, "\n"));) {
        char *word = strtok_r(line, " \t;){", &rest);
        if (!word || FIND(word, ".entry", ".reg", ".pragma") >= 0)
            continue;
        if (!strcmp(word, ".param") && kernel->parameters < PARAMETERS_MAX)
            kernel->parameter_bytes[kernel->parameters++] = atoi(rest + strlen(".u")) / 8;
        else if (strchr(word, ':'))
            kernel->labels[number_of(word, NUMBERED_MAX)] = length;
        else
            kernel->code[length++] = parse_instruction(kernel, word, &rest);
    }
    free(text);
    return kernel;
}
