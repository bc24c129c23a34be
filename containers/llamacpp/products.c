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

// A tile of the output has so many rows of the matrix, and so many tokens. AVX2's registers hold half of those rows.
enum { ROWS = 32, HALF = ROWS / 2, TOKENS = 4, RUN = 32 };
// So many runs of a tile's rows stay in the first cache while all tokens pass.
enum { RUNS_AT_ONCE = 16 };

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
typedef __m256 Half[TOKENS][2];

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

// Takes eight vectors of eight words.
INLINE void transpose(__m256i words[8]) {
    __m256i pairs[8], fours[8];
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_epi32(words[i], words[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi32(words[i], words[i + 1]);
    }
    for (int i = 0; i < 8; i += 4)
        for (int j = 0; j < 2; j++) {
            fours[i + 2 * j] = _mm256_unpacklo_epi64(pairs[i + j], pairs[i + j + 2]);
            fours[i + 2 * j + 1] = _mm256_unpackhi_epi64(pairs[i + j], pairs[i + j + 2]);
        }
    for (int i = 0; i < 4; i++) {
        words[i] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x20);
        words[i + 4] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x31);
    }
}

// Unpacks some runs of a tile's rows. Where the matrix ends among those, the tile's first row fills the rest.
INLINE void unpack_as(enum ggml_type type, const struct ggml_tensor *matrix, int64_t first, int64_t start, int64_t stop, Weights *to) {
    for (int eight = 0; eight < ROWS; eight += 8)
        for (int64_t n = start; n < stop; n++) {
            Weights *w = to + n - start;
            __m256i codes[8];
#pragma GCC unroll 8
            for (int r = eight; r < eight + 8; r++) {
                const int64_t row = first + r < matrix->ne[1] ? first + r : first;
                const Run run = run_of(type, (const char *)matrix->data + row * matrix->nb[1], n);
                codes[r - eight] = (__m256i)run.codes;
                for (int g = 0; g < 2; g++)
                    w->scales[g][r] = run.scales[g], w->offsets[g][r] = run.offsets[g];
            }
            transpose(codes);
            for (int step = 0; step < RUN / 4; step++)
                *(Bytes *)w->codes[step][eight] = (Bytes)codes[step];
        }
}

// With a constant, so that each type is compiled into a loop of its own.
#define UNPACK_AS(type) case GGML_TYPE_##type: unpack_as(GGML_TYPE_##type, matrix, first, start, stop, to); break

static void unpack(const struct ggml_tensor *matrix, int64_t first, int64_t start, int64_t stop, Weights *to) {
    switch (matrix->type) {
        UNPACK_AS(Q4_0); UNPACK_AS(Q5_0); UNPACK_AS(Q8_0);
        UNPACK_AS(Q2_K); UNPACK_AS(Q3_K); UNPACK_AS(Q4_K); UNPACK_AS(Q5_K); UNPACK_AS(Q6_K);
    default:
        abort();
    }
}

INLINE int group_of(enum ggml_type type) {
    return type == GGML_TYPE_Q2_K || type == GGML_TYPE_Q3_K || type == GGML_TYPE_Q6_K ? RUN / 2 : RUN;
}

// Has ggml round one token's values for a matrix of this type, and puts them in the place `t` of its tile,
// which is one of `count`.
static void round_token(const float *values, int64_t width, enum ggml_type of_matrix, Inputs *tile, int64_t count, int t) {
    const enum ggml_type type = ggml_get_type_traits_cpu(of_matrix)->vec_dot_type;
    const int group = group_of(of_matrix), middle = of_matrix == GGML_TYPE_Q8_0 ? 128 : group == RUN ? 16 : 32;
    void *rounded = malloc(ggml_row_size(type, width));
    ggml_get_type_traits_cpu(type)->from_float(values, rounded, width);
    for (int64_t n = 0; n < width / RUN; n++) {
        Inputs *x = tile + (n - n % RUNS_AT_ONCE) * count + n % RUNS_AT_ONCE;
        const block_q8_0 *small = (const block_q8_0 *)rounded + n;
        const block_q8_K *large = (const block_q8_K *)rounded + n / 8;
        const int8_t *codes = type == GGML_TYPE_Q8_0 ? small->qs : large->qs + n % 8 * RUN;
        x->scales[t] = type == GGML_TYPE_Q8_0 ? _cvtsh_ss(small->d) : large->d;
        memcpy(x->codes[t], codes, RUN);
        for (int g = 0; g < RUN / group; g++) {
            int sums[2] = {0, 0};
            for (int i = g * group; i < (g + 1) * group; i += 4)
                sums[0] += codes[i] + codes[i + 1], sums[1] += codes[i + 2] + codes[i + 3];
            x->starts[g][t][0] = -middle * sums[0], x->starts[g][t][1] = -middle * sums[1];
            x->wide_starts[g][t] = -middle * (sums[0] + sums[1]);
            x->sums[g][t] = x->scales[t] * (sums[0] + sums[1]);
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

// Adds one group's products to the half of a tile that starts at row `first`, with each token's rows in two vectors.
// The 16-bit sums may wrap around on the way, and their end is in range.
INLINE void add_group(const Weights *w, const Inputs *x, int first, int g, int group, bool has_offsets, Half to) {
    __m256i sums[TOKENS][2];
    for (int t = 0; t < TOKENS; t++)
        sums[t][0] = sums[t][1] = in_every_lane(x->starts[g][t]);
#pragma GCC unroll 8
    for (int step = 0; step < group / 4; step++) {
        const int at = g * group / 4 + step;
        const __m256i codes[2] = {(__m256i)bytes_at(w->codes[at][first]), (__m256i)bytes_at(w->codes[at][first + 8])};
        for (int t = 0; t < TOKENS; t++)
            for (int v = 0; v < 2; v++) {
                const __m256i products = _mm256_maddubs_epi16(codes[v], in_every_lane(x->codes[t] + 4 * at));
                sums[t][v] = _mm256_add_epi16(sums[t][v], products);
                // Or the compiler would put off the additions, and run out of registers.
                __asm__ volatile("" : "+x"(sums[t][v]));
            }
    }
    for (int t = 0; t < TOKENS; t++)
        for (int v = 0; v < 2; v++) {
            const __m256 whole = _mm256_cvtepi32_ps(_mm256_madd_epi16(sums[t][v], _mm256_set1_epi16(1)));
            to[t][v] += whole * (_mm256_loadu_ps(w->scales[g] + first + 8 * v) * x->scales[t]);
            if (has_offsets)
                to[t][v] += _mm256_loadu_ps(w->offsets[g] + first + 8 * v) * x->sums[g][t];
        }
}

INLINE void sum_runs(const Weights *w, const Inputs *x, int64_t runs, int group, bool has_offsets, Tile tile) {
    for (int first = 0; first < ROWS; first += HALF) {
        Half outputs;
        for (int t = 0; t < TOKENS; t++)
            memcpy(outputs[t], tile[t] + first, sizeof outputs[t]);
        for (int64_t n = 0; n < runs; n++)
            for (int g = 0; g < RUN / group; g++)
                add_group(w + n, x + n, first, g, group, has_offsets, outputs);
        for (int t = 0; t < TOKENS; t++)
            memcpy(tile[t] + first, outputs[t], sizeof outputs[t]);
    }
}

// The same for a whole tile, with each token's rows in two vectors.
VNNI INLINE void sum_wide(const Weights *w, const Inputs *x, int64_t runs, int group, bool has_offsets, Tile tile) {
    __m512 outputs[TOKENS][2];
    for (int t = 0; t < TOKENS; t++)
        for (int v = 0; v < 2; v++)
            outputs[t][v] = _mm512_loadu_ps(tile[t] + HALF * v);
    for (const Weights *end = w + runs; w < end; w++, x++)
        for (int g = 0; g < RUN / group; g++) {
            __m512i sums[TOKENS][2];
            for (int t = 0; t < TOKENS; t++)
                sums[t][0] = sums[t][1] = _mm512_set1_epi32(x->wide_starts[g][t]);
#pragma GCC unroll 8
            for (int step = 0; step < group / 4; step++) {
                const int at = g * group / 4 + step;
                const __m512i codes[2] = {_mm512_loadu_si512(w->codes[at][0]), _mm512_loadu_si512(w->codes[at][HALF])};
                for (int t = 0; t < TOKENS; t++)
                    for (int v = 0; v < 2; v++) {
                        sums[t][v] = _mm512_dpbusd_epi32(sums[t][v], codes[v], _mm512_set1_epi32(word_at(x->codes[t] + 4 * at)));
                        // Or the compiler would finish one token after another, each step waiting for the last.
                        __asm__ volatile("" : "+v"(sums[t][v]));
                    }
            }
            for (int t = 0; t < TOKENS; t++)
                for (int v = 0; v < 2; v++) {
                    const __m512 scales = _mm512_loadu_ps(w->scales[g] + HALF * v) * x->scales[t];
                    outputs[t][v] += _mm512_cvtepi32_ps(sums[t][v]) * scales;
                    if (has_offsets)
                        outputs[t][v] += _mm512_loadu_ps(w->offsets[g] + HALF * v) * x->sums[g][t];
                }
        }
    for (int t = 0; t < TOKENS; t++)
        for (int v = 0; v < 2; v++)
            _mm512_storeu_ps(tile[t] + HALF * v, outputs[t][v]);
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
    const int64_t count = (tokens + TOKENS - 1) / TOKENS;
    // In the order of their use: by blocks of runs, and within those by tiles.
    Inputs *inputs = calloc(count * (runs + RUNS_AT_ONCE), sizeof(Inputs));
#pragma omp parallel num_threads(threads)
    {
        _Alignas(64) Weights weights[RUNS_AT_ONCE];
        Tile *tiles = aligned_alloc(64, count * sizeof(Tile));
#pragma omp for
        for (int64_t t = 0; t < tokens; t++)
            round_token(values + t * width, width, type, inputs + t / TOKENS * RUNS_AT_ONCE, count, t % TOKENS);
#pragma omp for schedule(dynamic)
        for (int64_t row = 0; row < rows; row += ROWS) {
            memset(tiles, 0, count * sizeof(Tile));
            for (int64_t start = 0; start < runs; start += RUNS_AT_ONCE) {
                const int64_t length = runs - start < RUNS_AT_ONCE ? runs - start : RUNS_AT_ONCE;
                unpack(matrix, row, start, start + length, weights);
                for (int64_t n = 0; n < count; n++) {
                    const Inputs *own = inputs + start * count + n * RUNS_AT_ONCE;
                    (uses_vnni ? fill_wide : fill)(weights, own, length, group_of(type), has_offsets, tiles[n]);
                }
            }
            const size_t bytes = (rows - row < ROWS ? rows - row : ROWS) * sizeof(float);
            for (int64_t t = 0; t < tokens; t++)
                memcpy((float *)node->data + t * rows + row, tiles[t / TOKENS][t % TOKENS], bytes);
        }
        free(tiles);
    }
    free(inputs);
}
