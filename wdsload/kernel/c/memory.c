// A job's memory. Fresh pages cost more than decoding into them, so it comes from a buffer that
// the caller keeps. Only what does not fit there comes from the heap.
#include "kernel.h"

#ifndef EXACT_ALLOCATIONS // set for sanitizers, which only see the bounds of what is on the heap
#define EXACT_ALLOCATIONS 0
#endif

enum { CACHE_LINE = 64 };

struct HeapBlock {
    HeapBlock *previous;
    double data[];
};

// NULL if there is no memory left.
void *allocate(Memory *memory, size_t count, size_t size) {
    if (count > SIZE_MAX / 2 / size)
        return NULL;
    size_t start = memory->used + -((uintptr_t)memory->buffer + memory->used) % CACHE_LINE;
    if (!EXACT_ALLOCATIONS && start + count * size < memory->size) {
        memory->used = start + count * size;
        return memory->buffer + start;
    }
    HeapBlock *block = malloc(sizeof(HeapBlock) + count * size);
    if (!block)
        return NULL;
    block->previous = memory->heap;
    memory->heap = block;
    return block->data;
}

// Keeps what had been allocated when `before` was copied.
void release_since(Memory *memory, Memory before) {
    while (memory->heap != before.heap) {
        HeapBlock *block = memory->heap;
        memory->heap = block->previous;
        free(block);
    }
    memory->used = before.used;
}

void release_memory(Memory *memory) {
    release_since(memory, (Memory){0});
}
