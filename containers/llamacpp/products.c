// Multiplies many tokens by a quantised matrix with AVX2 or AVX-512, for the gate's measure of quality.
//
// It multiplies the same integers by the same scales as ggml's kernels do, and ggml rounds the activations. It is
// faster because it unpacks each weight once for all tokens, and adds a whole group's products as integers.

#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-cpu.h"
#define GGML_COMMON_DECL_C
#include "ggml-common.h"

#define INLINE static inline __attribute__((always_inline))
#define VNNI __attribute__((target("avx512f,avx512vnni")))

// A tile of the output has so many rows of the matrix, and so many tokens. AVX2's registers hold half of those.
enum { ROWS = 16, TOKENS = 8, HALF = TOKENS / 2, RUN = 32 };

typedef uint8_t Bytes __attribute__((vector_size(RUN), aligned(1), may_alias));

// 32 weights of a row, as one or two groups. Each weight is scale * (code - middle) + offset.
// The middle is 16 for groups of 32, and 32 for groups of 16. So half a group's products fit into 16 bits.
// Only VNNI, which adds in 32 bits, takes Q8_0, whose middle is 128.
typedef struct { Bytes codes; float scales[2], offsets[2]; } Run;

// That run of each of a tile's rows. A vector has four codes of each of eight rows.
typedef struct { uint8_t codes[RUN / 4][ROWS][4]; float scales[2][ROWS], offsets[2][ROWS]; } Weights;

// The same run of each of a tile's tokens. A group's sums start at what takes the middle away again.
typedef struct {
    int8_t codes[TOKENS][RUN];
    int16_t starts[2][TOKENS][2];
    int32_t wide_starts[2][TOKENS];
    float sums[2][TOKENS], scales[TOKENS];
} Inputs;

typedef float Tile[TOKENS][ROWS];
typedef __m256 Half[HALF][2];

INLINE Bytes bytes_at(const uint8_t *place) { return *(const Bytes *)place; }

INLINE Bytes low_then_high_nibbles(const uint8_t *place) {
    const __m128i pairs = _mm_loadu_si128((const __m128i *)place);
    return (Bytes)_mm256_set_m128i(_mm_srli_epi16(pairs, 4), pairs) & 15;
}

// Returns 16 for each of the 32 bits that is set.
INLINE Bytes fifth_bits(const uint8_t *place) {
    int32_t bits;
    memcpy(&bits, place, sizeof bits);
    const __m256i bytes = _mm256_set_epi64x(0x0303030303030303, 0x0202020202020202, 0x0101010101010101, 0);
    const Bytes spread = (Bytes)_mm256_shuffle_epi8(_mm256_set1_epi32(bits), bytes);
    return (Bytes)((spread & (Bytes)_mm256_set1_epi64x(0x8040201008040201)) != 0) & 16;
}

// Takes the packed 6-bit scales and minima of Q4_K or Q5_K.
INLINE Run with_minimum(Bytes codes, ggml_half d, ggml_half dmin, const uint8_t *packed, int n) {
    const int factor = n < 4 ? packed[n] & 63 : (packed[n + 4] & 15) | (packed[n - 4] >> 6) << 4;
    const int minimum = n < 4 ? packed[n + 4] & 63 : packed[n + 4] >> 4 | (packed[n] >> 6) << 4;
    const float scale = _cvtsh_ss(d) * factor;
    return (Run){codes, {scale}, {16 * scale - _cvtsh_ss(dmin) * minimum}};
}

INLINE int q3_k_factor(const uint8_t *packed, int group) {
    return ((packed[group % 8] >> group / 8 * 4 & 15) | (packed[8 + group % 4] >> group / 4 * 2 & 3) << 4) - 32;
}

INLINE Run run_of(enum ggml_type type, const void *row, int64_t run) {
    // Its place in a block of 256.
    const int n = run % 8;
    switch (type) {
    case GGML_TYPE_Q4_0: {
        const block_q4_0 *b = (const block_q4_0 *)row + run;
        return (Run){low_then_high_nibbles(b->qs) + 8, {_cvtsh_ss(b->d)}};
    }
    case GGML_TYPE_Q5_0: {
        const block_q5_0 *b = (const block_q5_0 *)row + run;
        return (Run){low_then_high_nibbles(b->qs) | fifth_bits(b->qh), {_cvtsh_ss(b->d)}};
    }
    case GGML_TYPE_Q8_0: {
        const block_q8_0 *b = (const block_q8_0 *)row + run;
        return (Run){bytes_at((const uint8_t *)b->qs) + 128, {_cvtsh_ss(b->d)}};
    }
    case GGML_TYPE_Q2_K: {
        const block_q2_K *b = (const block_q2_K *)row + run / 8;
        const float d = _cvtsh_ss(b->d), dmin = _cvtsh_ss(b->dmin);
        const int first = b->scales[2 * n], second = b->scales[2 * n + 1];
        const Bytes codes = bytes_at(b->qs + n / 4 * RUN) >> n % 4 * 2 & 3;
        return (Run){codes + 32, {d * (first & 15), d * (second & 15)}, {-dmin * (first >> 4), -dmin * (second >> 4)}};
    }
    case GGML_TYPE_Q3_K: {
        const block_q3_K *b = (const block_q3_K *)row + run / 8;
        const float d = _cvtsh_ss(b->d);
        const Bytes codes = (bytes_at(b->qs + n / 4 * RUN) >> n % 4 * 2 & 3) | (bytes_at(b->hmask) >> n & 1) << 2;
        return (Run){codes + 28, {d * q3_k_factor(b->scales, 2 * n), d * q3_k_factor(b->scales, 2 * n + 1)}};
    }
    case GGML_TYPE_Q4_K: {
        const block_q4_K *b = (const block_q4_K *)row + run / 8;
        return with_minimum(bytes_at(b->qs + n / 2 * RUN) >> n % 2 * 4 & 15, b->d, b->dmin, b->scales, n);
    }
    case GGML_TYPE_Q5_K: {
        const block_q5_K *b = (const block_q5_K *)row + run / 8;
        const Bytes codes = (bytes_at(b->qs + n / 2 * RUN) >> n % 2 * 4 & 15) | (bytes_at(b->qh) >> n & 1) << 4;
        return with_minimum(codes, b->d, b->dmin, b->scales, n);
    }
    case GGML_TYPE_Q6_K: {
        const block_q6_K *b = (const block_q6_K *)row + run / 8;
        const float d = _cvtsh_ss(b->d);
        const Bytes low = bytes_at(b->ql + (n / 4 * 2 + n % 2) * RUN) >> n % 4 / 2 * 4 & 15;
        const Bytes high = bytes_at(b->qh + n / 4 * RUN) >> n % 4 * 2 & 3;
        return (Run){low | high << 4, {d * b->scales[2 * n], d * b->scales[2 * n + 1]}};
    }
    default:
        abort();
    }
}

// Unpacks a tile's rows. Where the matrix ends among them, its last row fills the rest.
static void unpack_rows(const struct ggml_tensor *matrix, int64_t first, Weights *runs) {
    for (int r = 0; r < ROWS; r++) {
        const char *row = (const char *)matrix->data + (first + r < matrix->ne[1] ? first + r : first) * matrix->nb[1];
        for (int64_t n = 0; n < matrix->ne[0] / RUN; n++) {
            const Run run = run_of(matrix->type, row, n);
            for (int step = 0; step < RUN / 4; step++)
                memcpy(runs[n].codes[step][r], (const uint8_t *)&run.codes + 4 * step, 4);
            for (int g = 0; g < 2; g++)
                runs[n].scales[g][r] = run.scales[g], runs[n].offsets[g][r] = run.offsets[g];
        }
    }
}

INLINE int group_of(enum ggml_type type) {
    return type == GGML_TYPE_Q2_K || type == GGML_TYPE_Q3_K || type == GGML_TYPE_Q6_K ? RUN / 2 : RUN;
}

// Has ggml round one token's values for a matrix of this type, and puts them in the place `t` of its tile.
static void round_token(const float *values, int64_t width, enum ggml_type of_matrix, Inputs *runs, int t) {
    const enum ggml_type type = ggml_get_type_traits_cpu(of_matrix)->vec_dot_type;
    const int group = group_of(of_matrix), middle = of_matrix == GGML_TYPE_Q8_0 ? 128 : group == RUN ? 16 : 32;
    void *rounded = malloc(ggml_row_size(type, width));
    ggml_get_type_traits_cpu(type)->from_float(values, rounded, width);
    for (int64_t n = 0; n < width / RUN; n++) {
        const block_q8_0 *small = (const block_q8_0 *)rounded + n;
        const block_q8_K *large = (const block_q8_K *)rounded + n / 8;
        const int8_t *codes = type == GGML_TYPE_Q8_0 ? small->qs : large->qs + n % 8 * RUN;
        runs[n].scales[t] = type == GGML_TYPE_Q8_0 ? _cvtsh_ss(small->d) : large->d;
        memcpy(runs[n].codes[t], codes, RUN);
        for (int g = 0; g < RUN / group; g++) {
            int sums[2] = {0, 0};
            for (int i = g * group; i < (g + 1) * group; i += 4)
                sums[0] += codes[i] + codes[i + 1], sums[1] += codes[i + 2] + codes[i + 3];
            runs[n].starts[g][t][0] = -middle * sums[0], runs[n].starts[g][t][1] = -middle * sums[1];
            runs[n].wide_starts[g][t] = -middle * (sums[0] + sums[1]);
            runs[n].sums[g][t] = runs[n].scales[t] * (sums[0] + sums[1]);
        }
    }
    free(rounded);
}

INLINE int32_t word_at(const void *four_bytes) {
    int32_t word;
    memcpy(&word, four_bytes, sizeof word);
    return word;
}

INLINE __m256i in_every_lane(const void *four_bytes) { return _mm256_set1_epi32(word_at(four_bytes)); }

// Adds one group's products to the half of a tile that starts at token `first`, with each token's rows in two vectors.
// The 16-bit sums may wrap around on the way, and their end is in range.
INLINE void add_group(const Weights *w, const Inputs *x, int first, int g, int group, bool has_offsets, Half to) {
    __m256i sums[HALF][2];
    for (int t = 0; t < HALF; t++)
        sums[t][0] = sums[t][1] = in_every_lane(x->starts[g][first + t]);
    for (int step = g * group / 4; step < (g + 1) * group / 4; step++) {
        const __m256i codes[2] = {(__m256i)bytes_at(w->codes[step][0]), (__m256i)bytes_at(w->codes[step][ROWS / 2])};
        for (int t = 0; t < HALF; t++)
            for (int v = 0; v < 2; v++) {
                const __m256i products = _mm256_maddubs_epi16(codes[v], in_every_lane(x->codes[first + t] + 4 * step));
                sums[t][v] = _mm256_add_epi16(sums[t][v], products);
                // Or the compiler would put off the additions, and run out of registers.
                __asm__("" : "+x"(sums[t][v]));
            }
    }
    for (int t = 0; t < HALF; t++)
        for (int v = 0; v < 2; v++) {
            const __m256 whole = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums[t][v], _mm256_set1_epi16(1)));
            to[t][v] += whole * (_mm256_loadu_ps(w->scales[g] + 8 * v) * x->scales[first + t]);
            if (has_offsets)
                to[t][v] += _mm256_loadu_ps(w->offsets[g] + 8 * v) * x->sums[g][first + t];
        }
}

INLINE void sum_runs(const Weights *w, const Inputs *x, int64_t runs, int group, bool has_offsets, Tile tile) {
    for (int first = 0; first < TOKENS; first += HALF) {
        Half outputs = {0};
        for (int64_t n = 0; n < runs; n++)
            for (int g = 0; g < RUN / group; g++)
                add_group(w + n, x + n, first, g, group, has_offsets, outputs);
        memcpy(tile + first, outputs, sizeof outputs);
    }
}

// The same, with each token's rows in one vector.
VNNI INLINE void sum_wide(const Weights *w, const Inputs *x, int64_t runs, int group, bool has_offsets, Tile tile) {
    __m512 outputs[TOKENS] = {0};
    for (const Weights *end = w + runs; w < end; w++, x++)
        for (int g = 0; g < RUN / group; g++) {
            __m512i sums[TOKENS];
            for (int t = 0; t < TOKENS; t++)
                sums[t] = _mm512_set1_epi32(x->wide_starts[g][t]);
#pragma GCC unroll 8
            for (int step = g * group / 4; step < (g + 1) * group / 4; step++)
                for (int t = 0; t < TOKENS; t++) {
                    const __m512i inputs = _mm512_set1_epi32(word_at(x->codes[t] + 4 * step));
                    sums[t] = _mm512_dpbusd_epi32(sums[t], _mm512_loadu_si512(w->codes[step]), inputs);
                    // Or the compiler would finish one token after another, each step waiting for the last.
                    __asm__ volatile("" : "+v"(sums[t]));
                }
            for (int t = 0; t < TOKENS; t++) {
                outputs[t] += _mm512_cvtepi32_ps(sums[t]) * (_mm512_loadu_ps(w->scales[g]) * x->scales[t]);
                if (has_offsets)
                    outputs[t] += _mm512_loadu_ps(w->offsets[g]) * x->sums[g][t];
            }
        }
    memcpy(tile, outputs, sizeof outputs);
}

// With constants, so that each case is compiled into a loop of its own.
#define IN_EACH_CASE(sum)                                              \
    if (group == RUN && has_offsets) sum(w, x, runs, RUN, true, tile); \
    else if (group == RUN) sum(w, x, runs, RUN, false, tile);          \
    else if (has_offsets) sum(w, x, runs, RUN / 2, true, tile);        \
    else sum(w, x, runs, RUN / 2, false, tile)

static void fill(const Weights *w, const Inputs *x, int64_t runs, int group, bool has_offsets, Tile tile) {
    IN_EACH_CASE(sum_runs);
}

VNNI static void fill_wide(const Weights *w, const Inputs *x, int64_t runs, int group, bool has_offsets, Tile tile) {
    IN_EACH_CASE(sum_wide);
}

bool has_vnni(void) { return __builtin_cpu_supports("avx512vnni"); }

// Fills the node of a product, whose inputs are contiguous. No sum depends on the number of threads.
void multiply(struct ggml_tensor *node, int threads, bool uses_vnni) {
    const struct ggml_tensor *matrix = node->src[0];
    const enum ggml_type type = matrix->type;
    const bool has_offsets = type == GGML_TYPE_Q2_K || type == GGML_TYPE_Q4_K || type == GGML_TYPE_Q5_K;
    const int64_t width = matrix->ne[0], rows = matrix->ne[1], tokens = ggml_nrows(node->src[1]), runs = width / RUN;
    const float *values = node->src[1]->data;
    Inputs *inputs = calloc((tokens + TOKENS - 1) / TOKENS * runs, sizeof(Inputs));
#pragma omp parallel num_threads(threads)
    {
        Weights *weights = aligned_alloc(64, runs * sizeof(Weights));
#pragma omp for
        for (int64_t t = 0; t < tokens; t++)
            round_token(values + t * width, width, type, inputs + t / TOKENS * runs, t % TOKENS);
#pragma omp for schedule(dynamic)
        for (int64_t row = 0; row < rows; row += ROWS) {
            unpack_rows(matrix, row, weights);
            for (int64_t first = 0; first < tokens; first += TOKENS) {
                Tile tile;
                const Inputs *own = inputs + first / TOKENS * runs;
                (uses_vnni ? fill_wide : fill)(weights, own, runs, group_of(type), has_offsets, tile);
                const size_t bytes = (rows - row < ROWS ? rows - row : ROWS) * sizeof(float);
                for (int64_t t = first; t < first + TOKENS && t < tokens; t++)
                    memcpy((float *)node->data + t * rows + row, tile[t - first], bytes);
            }
        }
        free(weights);
    }
    free(inputs);
}
