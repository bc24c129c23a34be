// GPTQ's inner loop: finds each group's scale, offset and codes. search.py calls it, and gptq.py has the method.
//
// Rows are independent, so each lane of a vector holds another row. Nothing here depends on the width of the
// processor's vectors, and no multiply is fused with an add, so every processor gives the same codes.
// compile.py sets LANES to that width: GCC would compare a wider vector one lane at a time, at a tenth of the speed.

#include <stdint.h>
#include <string.h>

enum { LARGEST_GROUP = 256, MOST_HALVES = 128 };
// Candidates are tried this many at once, since each one's steps wait for each other.
enum { AT_ONCE = 4 };
// A codebook's signs come in runs of this many weights.
enum { RUN = 8 };
enum { FIXED, ZERO_POINT, MINIMUM };

typedef float Lanes __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Bits __attribute__((vector_size(4 * LANES), aligned(4)));

// A weight is scale * step + offset, where a step is a whole number from `lowest` to `highest`, or one of `levels`.
typedef struct {
    int32_t group, offset_kind, level_count, candidate_count;
    // Of a codebook: its entries, their length, how many different halves they have, and whether signs must be even.
    int32_t entry_count, entry_length, half_count, has_even_signs;
    float lowest, highest;
    // Of the scales' float type. `spare_range` is 2 to the power of the mantissa bits that it has fewer than float32.
    float spare_range, smallest_normal, smallest, largest;
    // Where groups share a block's scale: the evenly spaced multiples of it that they may take.
    float first_multiple, multiple_step, multiple_count;
    const float *levels, *candidates, *halves;
    const int32_t *entries;
} Codec;

// One group of LANES rows. An error e costs the sum over i of importance[i] * (shares[i] . e)^2.
typedef struct {
    const float *shares, *importance;
    int64_t stride;
    Lanes wanted[LARGEST_GROUP], block_scale, block_minimum;
    // The best choice so far.
    Lanes steps[LARGEST_GROUP], scale, offset, loss;
} Group;

#define EACH(index, count) for (int index = 0; index < (count); index++)
#define INLINE static inline __attribute__((always_inline))

INLINE Lanes all(float value) { return (Lanes){0} + value; }
INLINE Lanes where(Bits is_true, Lanes yes, Lanes no) { return (Lanes)((is_true & (Bits)yes) | (~is_true & (Bits)no)); }
INLINE Lanes lesser(Lanes a, Lanes b) { return where(a < b, a, b); }
INLINE Lanes greater(Lanes a, Lanes b) { return where(a > b, a, b); }
INLINE Lanes clamped(Lanes x, float low, float high) { return lesser(greater(x, all(low)), all(high)); }
INLINE Lanes magnitude(Lanes x) { return (Lanes)((Bits)x & INT32_MAX); }
INLINE Lanes inverse(Lanes x) { return where(x == 0, all(0), 1 / x); }
// Adding this number leaves no bits for a fraction.
INLINE Lanes whole(Lanes x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

INLINE Lanes in_scale_type(const Codec *codec, Lanes x, float least) {
    Lanes size = clamped(magnitude(x), least, codec->largest);
    Lanes exponent = (Lanes)((Bits)greater(size, all(codec->smallest_normal)) & 0x7f800000);
    size = (size + exponent * codec->spare_range) - exponent * codec->spare_range;
    return where(x < 0, -size, size);
}

// Returns the nearest number that the format can store: a multiple of the block's, or else a float of at least `least`.
INLINE Lanes storable(const Codec *codec, Lanes x, Lanes of_block, float least) {
    if (!codec->multiple_count) return in_scale_type(codec, x, least);
    Lanes number = (x * inverse(of_block) - codec->first_multiple) / codec->multiple_step;
    number = whole(clamped(number, 0, codec->multiple_count - 1));
    return of_block * (codec->first_multiple + number * codec->multiple_step);
}

INLINE Lanes storable_scale(const Codec *codec, const Group *group, Lanes scale) {
    return storable(codec, scale, group->block_scale, codec->smallest);
}

// A zero point stays whole, so its offset is a multiple of the scale.
INLINE Lanes storable_offset(const Codec *codec, const Group *group, Lanes offset, Lanes scale) {
    if (codec->offset_kind == FIXED) return all(0);
    if (codec->offset_kind == ZERO_POINT) return -scale * whole(clamped(-offset / scale, 0, codec->highest));
    return -storable(codec, -offset, group->block_minimum, 0);
}

INLINE Lanes nearest_step(const Codec *codec, Lanes x) {
    if (!codec->level_count) return whole(clamped(x, codec->lowest, codec->highest));
    Lanes step = all(codec->levels[0]);
    EACH(n, codec->level_count - 1) {
        step = where(x + x > codec->levels[n] + codec->levels[n + 1], all(codec->levels[n + 1]), step);
    }
    return step;
}

// Finds the entry that is nearest to `sizes`. Entries share their halves, so each half's distance is found once.
INLINE void nearest_entry(const Codec *codec, const Lanes *sizes, const float *weights, Lanes *found) {
    int half = codec->entry_length / 2;
    Lanes distances[2][MOST_HALVES], least = all(__builtin_inff());
    EACH(side, 2) EACH(n, codec->half_count) {
        Lanes sum = all(0);
        EACH(i, half) {
            Lanes gap = sizes[side * half + i] - codec->halves[n * half + i];
            sum += gap * gap * weights[side * half + i];
        }
        distances[side][n] = sum;
    }
    Bits best = {0};
    EACH(n, codec->entry_count) {
        Lanes distance = distances[0][codec->entries[2 * n]] + distances[1][codec->entries[2 * n + 1]];
        best = (Bits)where(distance < least, (Lanes)((Bits){0} + n), (Lanes)best);
        least = lesser(distance, least);
    }
    EACH(lane, LANES) EACH(side, 2) EACH(i, half) {
        found[side * half + i][lane] = codec->halves[codec->entries[2 * best[lane] + side] * half + i];
    }
}

// Replaces a run of weights, given in steps, with the nearest that the codebook and its signs can make.
INLINE void nearest_run(const Codec *codec, Lanes *run, const float *weights) {
    Bits is_negative[RUN], is_odd = {0}, cheapest = {0};
    Lanes sizes[RUN], least = all(__builtin_inff());
    EACH(i, RUN) {
        is_odd ^= is_negative[i] = run[i] < 0;
        Lanes cost = magnitude(run[i]) * weights[i];
        cheapest = (Bits)where(cost < least, (Lanes)((Bits){0} + i), (Lanes)cheapest);
        least = lesser(cost, least);
    }
    EACH(i, RUN) {
        if (codec->has_even_signs) is_negative[i] ^= is_odd & (cheapest == i);
        sizes[i] = where(is_negative[i], -run[i], run[i]);
    }
    for (int i = 0; i < RUN; i += codec->entry_length) nearest_entry(codec, sizes + i, weights + i, run + i);
    EACH(i, RUN) run[i] = where(is_negative[i], -run[i], run[i]);
}

// Returns what weight i takes over from the first `up_to` elements of a vector of errors.
INLINE Lanes carried(const Group *group, const Lanes *vector, int i, int up_to) {
    Lanes sum = all(0);
    EACH(j, up_to) sum += group->shares[i * group->stride + j] * vector[j];
    return sum;
}

INLINE Lanes loss_of(const Codec *codec, const Group *group, const Lanes *steps, Lanes scale, Lanes offset) {
    Lanes errors[LARGEST_GROUP], loss = all(0);
    EACH(i, codec->group) {
        errors[i] = group->wanted[i] - (scale * steps[i] + offset);
        Lanes left = carried(group, errors, i, i + 1);
        loss += group->importance[i] * left * left;
    }
    return loss;
}

INLINE void keep_if_better(Group *group, int size, const Lanes *steps, Lanes scale, Lanes offset, Lanes loss) {
    Bits is_better = loss < group->loss;
    EACH(i, size) group->steps[i] = where(is_better, steps[i], group->steps[i]);
    group->scale = where(is_better, scale, group->scale);
    group->offset = where(is_better, offset, group->offset);
    group->loss = where(is_better, loss, group->loss);
}

// Rounds weight by weight with each of AT_ONCE scales and offsets. Each weight takes over the errors before it.
INLINE void try_on_steps(const Codec *codec, Group *group, const Lanes *scales, const Lanes *offsets) {
    Lanes steps[AT_ONCE][LARGEST_GROUP], errors[LARGEST_GROUP][AT_ONCE], losses[AT_ONCE] = {0}, inverses[AT_ONCE];
    EACH(n, AT_ONCE) inverses[n] = inverse(scales[n]);
    EACH(i, codec->group) {
        Lanes targets[AT_ONCE];
        EACH(n, AT_ONCE) targets[n] = group->wanted[i];
        EACH(j, i) EACH(n, AT_ONCE) targets[n] += group->shares[i * group->stride + j] * errors[j][n];
        EACH(n, AT_ONCE) {
            steps[n][i] = nearest_step(codec, (targets[n] - offsets[n]) * inverses[n]);
            Lanes value = scales[n] * steps[n][i] + offsets[n];
            errors[i][n] = group->wanted[i] - value;
            losses[n] += group->importance[i] * (targets[n] - value) * (targets[n] - value);
        }
    }
    EACH(n, AT_ONCE) keep_if_better(group, codec->group, steps[n], scales[n], offsets[n], losses[n]);
}

// The same with a codebook, run by run.
INLINE void try_on_codebook(const Codec *codec, Group *group, Lanes scale) {
    Lanes steps[LARGEST_GROUP], errors[LARGEST_GROUP], per_step = inverse(scale);
    int size = codec->group;
    for (int first = 0; first < size; first += RUN) {
        float weights[RUN] = {0};
        Lanes moves[RUN];
        EACH(i, RUN) {
            const float *shares = group->shares + (first + i) * group->stride + first;
            moves[i] = carried(group, errors, first + i, first);
            EACH(j, i) moves[i] -= shares[j] * moves[j];
            EACH(j, i + 1) weights[j] += group->importance[first + i] * shares[j] * shares[j];
            steps[first + i] = (group->wanted[first + i] + moves[i]) * per_step;
        }
        nearest_run(codec, steps + first, weights);
        EACH(i, RUN) errors[first + i] = group->wanted[first + i] - scale * steps[first + i];
    }
    keep_if_better(group, codec->group, steps, scale, all(0), loss_of(codec, group, steps, scale, all(0)));
}

// A candidate is two numbers. With a fixed offset: how far the grid reaches, and whether the scale is positive (0), has
// the better sign (1) or the other (-1). Otherwise: the shares of the range that are cut off below and above.
INLINE void try_candidates(const Codec *codec, Group *group) {
    Lanes low = group->wanted[0], high = low, scales[AT_ONCE], offsets[AT_ONCE];
    EACH(i, codec->group) {
        low = lesser(low, group->wanted[i]), high = greater(high, group->wanted[i]);
    }
    // A zero point lies on the grid, and a block's minima are all at or below zero.
    if (codec->offset_kind == ZERO_POINT || codec->multiple_count) low = lesser(low, all(0));
    if (codec->offset_kind == ZERO_POINT) high = greater(high, all(0));
    EACH(number, codec->candidate_count) {
        const float *candidate = codec->candidates + 2 * number;
        Lanes scale, middle = all(0);
        if (codec->offset_kind == FIXED) {
            Lanes upright = greater(low / codec->lowest, high / codec->highest);
            Lanes turned = greater(-high / codec->lowest, -low / codec->highest);
            Bits is_turned = candidate[1] == 0 ? (Bits){0} : candidate[1] > 0 ? turned < upright : turned >= upright;
            scale = candidate[0] * where(is_turned, -turned, upright);
        } else {
            scale = (high - low) * (1 - candidate[0] - candidate[1]) / codec->highest;
            middle = (low + high + (high - low) * (candidate[0] - candidate[1])) / 2;
        }
        int n = number % AT_ONCE;
        scales[n] = storable_scale(codec, group, scale);
        offsets[n] = storable_offset(codec, group, middle - scales[n] * codec->highest / 2, scales[n]);
        if (codec->entry_count) try_on_codebook(codec, group, scales[n]);
        else if (n == AT_ONCE - 1) try_on_steps(codec, group, scales, offsets);
    }
}

// Fits the scale and the offset to the steps by least squares.
INLINE void refit(const Codec *codec, Group *group) {
    int size = codec->group;
    Lanes zero = codec->offset_kind == ZERO_POINT ? whole(-group->offset / group->scale) : all(0);
    Lanes steps_steps = all(0), steps_wanted = all(0), steps_ones = all(0), ones_wanted = all(0);
    float ones_ones = 0;
    EACH(i, size) {
        float ones = 0, importance = group->importance[i];
        EACH(j, i + 1) ones += group->shares[i * group->stride + j];
        Lanes steps = carried(group, group->steps, i, i + 1) - ones * zero;
        Lanes wanted = carried(group, group->wanted, i, i + 1);
        steps_steps += importance * steps * steps, steps_wanted += importance * steps * wanted;
        steps_ones += importance * ones * steps, ones_wanted += importance * ones * wanted;
        ones_ones += importance * ones * ones;
    }
    if (codec->offset_kind == MINIMUM) {
        steps_wanted -= steps_ones * ones_wanted / ones_ones, steps_steps -= steps_ones * steps_ones / ones_ones;
    }
    Lanes fitted = steps_wanted * inverse(steps_steps);
    // Formats that have no negative scales must not get one.
    Lanes scale = storable_scale(codec, group, where(fitted * group->scale > 0, fitted, group->scale));
    Lanes offset = codec->offset_kind == MINIMUM ? (ones_wanted - scale * steps_ones) / ones_ones : -zero * scale;
    offset = storable_offset(codec, group, offset, scale);
    keep_if_better(group, codec->group, group->steps, scale, offset, loss_of(codec, group, group->steps, scale, offset));
}

// Moves each weight to the step that is best while all others stay.
INLINE void descend(const Codec *codec, Group *group) {
    int size = codec->group;
    Lanes errors[LARGEST_GROUP], left[LARGEST_GROUP], per_step = inverse(group->scale);
    EACH(i, size) {
        errors[i] = group->wanted[i] - (group->scale * group->steps[i] + group->offset);
        left[i] = carried(group, errors, i, i + 1);
    }
    EACH(j, size) {
        Lanes slope = all(0);
        float curvature = 0;
        for (int i = j; i < size; i++) {
            float share = group->shares[i * group->stride + j];
            slope += group->importance[i] * share * left[i], curvature += group->importance[i] * share * share;
        }
        Lanes step = nearest_step(codec, group->steps[j] + slope * per_step / curvature);
        Lanes move = (step - group->steps[j]) * group->scale;
        for (int i = j; i < size; i++) left[i] -= group->shares[i * group->stride + j] * move;
        group->steps[j] = step;
    }
    group->loss = loss_of(codec, group, group->steps, group->scale, group->offset);
}

// Sets what the group should be: its weights, moved to make up for the errors of all `first` inputs before it.
INLINE void aim(const Codec *codec, Group *group, const Lanes *weights, const Lanes *errors, int64_t first) {
    const float *earlier_shares = group->shares - first;
    Lanes moves[LARGEST_GROUP];
    for (int start = 0; start < codec->group; start += RUN) {
        Lanes sums[RUN] = {0};
        EACH(j, first) EACH(i, RUN) sums[i] += earlier_shares[(start + i) * group->stride + j] * errors[j];
        EACH(i, RUN) moves[start + i] = sums[i];
    }
    EACH(i, codec->group) {
        moves[i] -= carried(group, moves, i, i);
        group->wanted[i] = weights[first + i] + moves[i];
    }
}

// Returns the width of this processor's vectors.
int widest_lanes(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("x86-64-v4")) return 16;
    if (__builtin_cpu_supports("avx2")) return 8;
#endif
    return 4;
}

// Rounds `strips` times LANES rows, group by group. `shares` is [width, width], with ones on its diagonal. The arrays
// of Lanes have a line for each strip, with an entry for each input or group, and two for each group in `blocks`.
void round_rows(const Codec *codec, int64_t strips, int64_t width, const float *shares, const float *importance,
                const Lanes *weights, const Lanes *blocks, Lanes *errors, Lanes *steps, Lanes *scales, Lanes *offsets) {
    int size = codec->group;
    Group group = {.stride = width};
    // The strips are inside, so that they share the group's lines of `shares` while those are in the cache.
    for (int64_t first = 0; first < width; first += size) EACH(strip, strips) {
        int64_t at = strip * width + first, number = at / size;
        group.shares = shares + first * width + first, group.importance = importance + first;
        group.block_scale = blocks[2 * number], group.block_minimum = blocks[2 * number + 1];
        group.loss = all(__builtin_inff());
        aim(codec, &group, weights + strip * width, errors + strip * width, first);
        try_candidates(codec, &group);
        refit(codec, &group);
        if (codec->entry_count) try_on_codebook(codec, &group, group.scale);
        else descend(codec, &group);
        refit(codec, &group);
        memcpy(steps + at, group.steps, size * sizeof(Lanes));
        scales[number] = group.scale, offsets[number] = group.offset;
        EACH(i, size) errors[at + i] = weights[at + i] - (group.scale * group.steps[i] + group.offset);
    }
}
