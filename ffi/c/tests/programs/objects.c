/* Reduces serialised objects: sets of letters, as sorted texts. */
#include "world.h"

enum { BYTES_MAX = 8, BAD_LETTER = 7 };

static int context_of_merge;

static int unite(void *context, fishplate_object *object, size_t bytes_max, const void *other, size_t other_bytes) {
    CHECK(context == &context_of_merge && bytes_max == BYTES_MAX);
    if (memchr(object->data, '?', object->bytes) || memchr(other, '?', other_bytes)) return BAD_LETTER;
    char letters[2 * BYTES_MAX];
    size_t count = 0;
    for (char letter = 'a'; letter <= 'z'; letter++)
        if (memchr(object->data, letter, object->bytes) || memchr(other, letter, other_bytes))
            letters[count++] = letter;
    if (count <= bytes_max) memcpy(object->data, letters, count);
    object->bytes = count;
    return 0;
}

static fishplate_status reduce(fishplate_object *objects, size_t count) {
    return fishplate_allreduce_objects(g, objects, count, BYTES_MAX, unite, &context_of_merge);
}

static void unite_sets(void) {
    char own[BYTES_MAX] = {(char)('a' + rank), 'z'}, full[BYTES_MAX + 1] = "abcdefgh", empty[BYTES_MAX];
    if (rank != size - 1) memset(full, 0, sizeof full);
    fishplate_object objects[] = {{own, 2}, {full, strlen(full)}, {empty, 0}};
    OK(reduce(objects, LENGTH(objects)));
    CHECK(objects[0].bytes == size + 1 && memcmp(own, "abcdefgh", size) == 0 && own[size] == 'z');
    CHECK(objects[1].bytes == BYTES_MAX && strcmp(full, "abcdefgh") == 0 && objects[2].bytes == 0);
    OK(reduce(NULL, 0));
}

/* The last rank gives `last`, and the others "abcde". */
static void refuse_everywhere(const char *last, const char *cause) {
    const char *given = rank == size - 1 ? last : "abcde";
    char data[2 * BYTES_MAX];
    fishplate_object object = {strcpy(data, given), strlen(given)};
    INVALID(reduce(&object, 1));
    ERROR_SAYS(cause);
    CHECK(object.bytes == strlen(given) && strcmp(data, given) == 0);
    check_usable(g);
}

static void misuse(void) {
    char data[BYTES_MAX];
    fishplate_object object = {data, 0};
    INVALID(fishplate_allreduce_objects(NULL, &object, 1, BYTES_MAX, unite, NULL));
    INVALID(fishplate_allreduce_objects(g, &object, 1, BYTES_MAX, NULL, NULL));
    INVALID(fishplate_allreduce_objects(g, &object, 1, SIZE_MAX, unite, NULL));
    INVALID(reduce(NULL, 1));
    INVALID(reduce(&object, SIZE_MAX));
    INVALID(reduce(&((fishplate_object){NULL, 0}), 1));
}

int main(void) {
    join_world();
    if (rank == 0) misuse();
    unite_sets();
    refuse_everywhere("abcdefghi", "9 bytes");
    if (size > 1) {
        refuse_everywhere("vwxyz", "10 bytes");
        refuse_everywhere("?", "returned 7");
    }
    leave_world();
}
