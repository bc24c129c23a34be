// Computes the attention of many tokens with AVX2 or AVX-512, for the gate's measure of quality.
//
// As in ggml's kernel for batches, the keys and values come from the float16 cache, and all else is in float32. It is
// faster because it reads the cache and the mask once for all heads, and gives each query a lane of its own.

#include <float.h>
#include <immintrin.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-cpu.h"

#define INLINE static inline __attribute__((always_inline))

// A tile has so many queries. The width of a value, and the keys that a tile sees, come in whole blocks.
enum { QUERIES = 32, BLOCK = 8 };

// One number for each of a tile's queries.
typedef float Lanes __attribute__((vector_size(QUERIES * sizeof(float)), aligned(64)));
typedef uint32_t Bits __attribute__((vector_size(sizeof(Lanes)), aligned(64)));

// One head's attention for a tile.
typedef struct {
    int64_t keys, key_width, value_width;
    const float *key_rows, *value_rows;
    const Lanes *mask, *queries;
    Lanes *scores, *outputs;
} Task;

typedef struct { int64_t start, stop; } Span;

// A comparison gives all of a lane's bits, or none.
#define WHERE(condition, then, otherwise) ((Lanes)(((Bits)(condition) & (Bits)(then)) | (~(Bits)(condition) & (Bits)(otherwise))))

// Sets to[i] to the sum of scalars[i * outer + j * inner] * lanes[j]. The registers hold `at_once` of those sums.
INLINE void combine(const float *scalars, int64_t outer, int64_t inner, const Lanes *lanes, int64_t terms, Lanes *to,
                    int64_t count, int at_once) {
    for (int64_t first = 0; first < count; first += at_once) {
        Lanes sums[BLOCK] = {};
        for (int64_t j = 0; j < terms; j++)
            for (int i = 0; i < at_once; i++)
                sums[i] += scalars[(first + i) * outer + j * inner] * lanes[j];
        for (int i = 0; i < at_once; i++)
            to[first + i] = sums[i];
    }
}

// Replaces each x by e^x, for x up to 0. That is 2^n e^r, with so small an r that Taylor's series ends soon.
INLINE void exponentiate(Lanes *x) {
    // Adding this leaves the nearest integer in the last bits.
    const float rounder = 0x1.8p23f, ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    // A smaller share could make a product subnormal, which is slow.
    const float least = -60;
    const Lanes shifted = *x * (float)M_LOG2E + rounder, n = shifted - rounder, r = *x - n * ln2_high - n * ln2_low;
    const Lanes series = 1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    const Lanes power = (Lanes)(((Bits)shifted + 127) << 23);
    *x = WHERE(*x < least, (Lanes){}, series * power);
}

INLINE void attend_as(const Task *t, int at_once) {
    combine(t->key_rows, t->key_width, 1, t->queries, t->key_width, t->scores, t->keys, at_once);
    // Both are finite and the total is above 0, so that a query which sees no key gives zeros.
    Lanes highest = (Lanes){} - FLT_MAX, total = (Lanes){} + FLT_MIN;
    for (int64_t key = 0; key < t->keys; key++) {
        t->scores[key] += t->mask[key];
        highest = WHERE(t->scores[key] > highest, t->scores[key], highest);
    }
    for (int64_t key = 0; key < t->keys; key++) {
        t->scores[key] -= highest;
        exponentiate(t->scores + key);
        total += t->scores[key];
    }
    combine(t->value_rows, 1, t->value_width, t->scores, t->keys, t->outputs, t->value_width, at_once);
    for (int64_t i = 0; i < t->value_width; i++)
        t->outputs[i] /= total;
}

static void attend_narrow(const Task *task) { attend_as(task, 2); }

__attribute__((target("avx512f,avx512dq"), min_vector_width(512))) static void attend_wide(const Task *task) {
    attend_as(task, BLOCK);
}

INLINE const void *row_of(const struct ggml_tensor *tensor, int64_t token, int64_t head) {
    return (const char *)tensor->data + token * tensor->nb[1] + head * tensor->nb[2];
}

// Where the batch ends within a tile, its last token fills the rest.
INLINE int64_t token_in(int64_t tile, int lane, int64_t tokens) {
    return tile * QUERIES + lane < tokens ? tile * QUERIES + lane : tokens - 1;
}

// Lays out a tile's mask by keys, and returns the blocks of keys outside which it hides all.
static Span lay_out_mask(const struct ggml_tensor *mask, int64_t tile, int64_t tokens, int64_t keys, Lanes *to) {
    const ggml_fp16_t hidden = ggml_fp32_to_fp16(-INFINITY), *rows[QUERIES];
    Span seen = {keys, 0};
    for (int lane = 0; lane < QUERIES; lane++)
        rows[lane] = row_of(mask, token_in(tile, lane, tokens), 0);
    for (int64_t key = 0; key < keys; key++) {
        bool is_seen = false;
        for (int lane = 0; lane < QUERIES; lane++) {
            ((float *)(to + key))[lane] = _cvtsh_ss(rows[lane][key]);
            is_seen |= rows[lane][key] != hidden;
        }
        if (is_seen && !seen.stop)
            seen.start = key / BLOCK * BLOCK;
        if (is_seen)
            seen.stop = key / BLOCK * BLOCK + BLOCK;
    }
    return seen.stop ? seen : (Span){0, 0};
}

// Fills the node of an attention with one mask, and no soft cap, bias or sinks. No sum depends on the number of threads.
void attend(struct ggml_tensor *node, int threads, bool uses_avx512) {
    const struct ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2];
    const int64_t tokens = q->ne[1], heads = q->ne[2], keys = k->ne[1], key_width = k->ne[0], value_width = v->ne[0];
    const int64_t tiles = (tokens + QUERIES - 1) / QUERIES, heads_a_key = heads / k->ne[2];
    float scale;
    memcpy(&scale, node->op_params, sizeof scale);
    float *key_rows = malloc(ggml_nelements(k) * sizeof(float)), *value_rows = malloc(ggml_nelements(v) * sizeof(float));
    Lanes *masks = aligned_alloc(64, tiles * keys * sizeof(Lanes));
    Span *spans = malloc(tiles * sizeof(Span));
#pragma omp parallel num_threads(threads)
    {
        Lanes *queries = aligned_alloc(64, (key_width + keys + value_width) * sizeof(Lanes));
        Lanes *scores = queries + key_width, *outputs = scores + keys;
#pragma omp for nowait
        for (int64_t row = 0; row < k->ne[2] * keys; row++) {
            ggml_cpu_fp16_to_fp32(row_of(k, row % keys, row / keys), key_rows + row * key_width, key_width);
            ggml_cpu_fp16_to_fp32(row_of(v, row % keys, row / keys), value_rows + row * value_width, value_width);
        }
#pragma omp for
        for (int64_t tile = 0; tile < tiles; tile++)
            spans[tile] = lay_out_mask(node->src[3], tile, tokens, keys, masks + tile * keys);
#pragma omp for collapse(2) schedule(dynamic)
        for (int64_t head = 0; head < heads; head++)
            for (int64_t tile = 0; tile < tiles; tile++) {
                for (int lane = 0; lane < QUERIES; lane++) {
                    const float *query = row_of(q, token_in(tile, lane, tokens), head);
                    for (int64_t i = 0; i < key_width; i++)
                        ((float *)(queries + i))[lane] = query[i] * scale;
                }
                const Span seen = spans[tile];
                const int64_t row = head / heads_a_key * keys + seen.start;
                (uses_avx512 ? attend_wide : attend_narrow)(&(Task){
                    seen.stop - seen.start, key_width, value_width,
                    key_rows + row * key_width, value_rows + row * value_width,
                    masks + tile * keys + seen.start, queries, scores, outputs,
                });
                for (int lane = 0; lane < QUERIES; lane++) {
                    float *output = (float *)node->data + (token_in(tile, lane, tokens) * heads + head) * value_width;
                    for (int64_t i = 0; i < value_width; i++)
                        output[i] = ((const float *)(outputs + i))[lane];
                }
            }
        free(queries);
    }
    free(spans), free(masks), free(value_rows), free(key_rows);
}
