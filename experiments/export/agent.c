/* Written by Colonnade. One agent's part of a model: readings in, a stream's frame out.
 * C99, with no heap, no state and no library. model.h has all that was trained. */

#include "agent.h"
#include "model.h"

typedef char double_must_have_64_bits[sizeof(double) == 8 ? 1 : -1];

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline double clipped(double value, double low, double high)
{
    return value < low ? low : value > high ? high : value;
}

/* A tie goes to the even number, and a zero keeps its sign. */
static inline double rounded(double value)
{
    double size = clipped(value < 0 ? -value : value, 0, 16777216.0);
    uint32_t whole = (uint32_t)size;
    whole += size - whole > 0.5 || (size - whole == 0.5 && whole % 2);
    return value < 0 ? -(double)whole : (double)whole;
}

static inline double exponential(double x)
{
    double sum = 1;
    int n;
    x = clipped(x, -700, 700) / 4096;
    for (n = 14; n; n--)
        sum = 1 + sum * x / n;
    for (n = 12; n; n--)
        sum *= sum;
    return sum;
}

static inline double logarithm(double x)
{
    double doublings = 0, sum = 0;
    int n;
    for (; x > 1.5; doublings++)
        x /= 2;
    for (; x < 0.75; doublings--)
        x *= 2;
    x = (x - 1) / (x + 1);
    for (n = 23; n > 0; n -= 2)
        sum = sum * x * x + 1.0 / n;
    return 2 * x * sum + doublings * 0.6931471805599453;
}

/* The probabilities of these log-odds, which are first divided by the temperature. */
static inline void soften(double *values, unsigned count, double temperature)
{
    double most = values[0], total = 0;
    unsigned i;
    for (i = 0; i < count; i++)
        most = values[i] > most ? values[i] : most;
    for (i = 0; i < count; i++)
        total += values[i] = exponential((values[i] - most) / temperature);
    for (i = 0; i < count; i++)
        values[i] /= total;
}

#if CATEGORIES
static unsigned lower(unsigned char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter + 32u : letter;
}

/* Whether `*text` goes on with the next letter of `*name`, which is in lower case. Both then move past it. */
static int spells(const unsigned char **text, const unsigned char **name)
{
#if CAPITALS
    const unsigned char *pair = capitals; /* a letter beyond A to Z and its lower case, each ended by a zero */
    while (*pair) {
        const unsigned char *at[2];
        int same = 1, side;
        at[0] = *text, at[1] = *name;
        for (side = 0; side < 2; side++, pair++)
            for (; *pair; pair++)
                same = same && *pair == *at[side]++;
        if (same) {
            *text = at[0], *name = at[1];
            return 1;
        }
    }
#endif
    if (!**name || **name != lower(**text))
        return 0;
    while (*(*text)++ == ' ' && **text == ' ') {
    }
    ++*name;
    return 1;
}

double colonnade_category(unsigned reading, const char *text)
{
    const unsigned char *name = names + readings_are[reading].names;
    uint32_t number;
    while (text && *text == ' ')
        text++;
    if (!text || !*text)
        return COLONNADE_MISSING;
    for (number = 0; number < readings_are[reading].categories; number++) {
        const unsigned char *rest = (const unsigned char *)text;
        while (spells(&rest, &name)) {
        }
        while (*rest == ' ')
            rest++;
        if (!*name && !*rest)
            return number;
        while (*name++) {
        }
    }
    return -1;
}
#endif

/* Fills the gaps and clips wild values, as in training. Returns whether any reading is there. */
static int encode(const double *readings, double *x)
{
    int any = ANSWERS_EMPTY_ROWS;
    unsigned i;
    for (i = 0; i < COLONNADE_READINGS; i++) {
        const struct reading *is = &readings_are[i];
        int missing = !(readings[i] - readings[i] == 0);
        double value = missing ? is->usual : readings[i];
        double kept = value < is->low || value > is->high ? clipped(value, is->least, is->most) : value;
        any |= !missing;
        *x++ = kept;
        if (is->flagged)
            *x++ = missing;
#if EXCESSES
        if (is->excess)
            *x++ = value < is->tail_low || value > is->tail_high ? 0 : value - kept;
#endif
    }
    return any;
}

#if PACKED
/* The next so many bits of `packed`, the highest first. */
static uint64_t take(uint32_t *at, unsigned count)
{
    uint64_t number = 0;
    for (; count; count--, ++*at)
        number = number << 1 | (packed[*at / 8] >> (7 - *at % 8) & 1u);
    return number;
}
#endif

#if SPLITS
/* A split is a column, and then the place of a threshold, or else a side and the categories that go there. */
static int goes_right(uint32_t *at, const double *x)
{
    const struct column *column = &columns[take(at, COLUMN_BITS)];
    double value = x[column->place];
    uint64_t threshold;
    uint32_t entry;
#if CATEGORIES
    if (!column->threshold_bits) {
        int side = (int)take(at, 1), listed = 0;
        while (take(at, 1))
            listed |= (double)take(at, column->place_bits) == value;
        return listed == side;
    }
#endif
    entry = column->thresholds + (uint32_t)take(at, column->place_bits) * column->threshold_bits;
    threshold = take(&entry, column->threshold_bits); /* its last bit says where an equal value goes */
    return (value - column->low) * column->scale > (double)(int64_t)(threshold / 2) + (threshold % 2 ? 1e-4 : -1e-4);
}

/* Reads one tree, whose nodes lie in preorder. Returns the row's leaf, or its place if leaves have no bits. */
static uint64_t leaf(uint32_t *at, const double *x)
{
    unsigned bits = (unsigned)take(at, 6), unread = 1, skipping = 0, passed = 0;
    uint64_t found = 0;
    for (; unread; unread--) {
        if (take(at, 1)) {
            skipping += goes_right(at, x) || skipping;
            unread += 2;
        } else if (skipping) {
            skipping--, passed++;
            *at += bits;
        } else {
            found = bits ? take(at, bits) : passed;
            skipping = unread;
        }
    }
    return found;
}
#endif

/* The model's outputs: values, or log-odds. */
static void model(const double *x, double *y)
{
    uint32_t i, k;
    (void)x, (void)i;
    for (k = 0; k < OUTPUTS; k++) {
        y[k] = offset[k];
#if LINES
        for (i = 0; i < COUNT(lines); i++) {
            double value = x[lines[i].column];
            if (!lines[i].categories)
                y[k] += value * effects[lines[i].first][k];
            else if (value >= 0 && value < lines[i].categories)
                y[k] += effects[lines[i].first + (uint32_t)value][k];
        }
#endif
#if TAILS
        for (i = 0; i < COUNT(tails); i++) {
            const struct tail *tail = &tails[i];
            if (tail->low < x[tail->column] && x[tail->column] < tail->high)
                y[k] += tail->intercept[k] + tail->slope[k] * clipped(x[tail->column], tail->least, tail->most);
        }
#endif
    }
#if FORESTS
    for (i = 0; i < COUNT(forests); i++) {
        uint32_t at = forests[i].first, tree;
        int64_t sum = 0;
        for (tree = 0; tree < forests[i].trees; tree++)
            sum += (int64_t)leaf(&at, x);
        for (k = 0; k < OUTPUTS; k++)
            y[k] += (double)sum * forests[i].unit[k];
    }
#endif
}

#if EVIDENCE
/* The log-odds that these add to the prior's. */
static void weigh(double *y)
{
#if OUTPUTS == 1
    double share = 1 / (1 + exponential(-y[0]));
    y[0] = logarithm((DOUBT + (1 - DOUBT) * share / prior[0]) / (DOUBT + (1 - DOUBT) * (1 - share) / (1 - prior[0])));
#else
    unsigned k;
    soften(y, OUTPUTS, 1);
    for (k = 0; k < OUTPUTS; k++)
        y[k] = logarithm(DOUBT + (1 - DOUBT) * y[k] / prior[k]);
#endif
}
#endif

#if BOOKS
/* The number of the point of this codebook that is nearest to these values. */
static uint32_t symbol(const struct book *book, double *values)
{
    uint32_t nearest = 0;
#if POINTS
    const float *point = points + book->first;
    double least = 0;
    uint32_t i, k;
#endif
    if (book->step)
        return (uint32_t)clipped(rounded((values[0] - book->low) / book->step), 0, book->levels - 1);
#if POINTS
    if (book->width == 1) { /* its points are the bounds between the levels */
        while (nearest + 1 < book->levels && values[0] > point[nearest])
            nearest++;
        return nearest;
    }
#if OUTPUTS > 1
    if (book->temperature)
        soften(values, book->width, book->temperature);
    for (k = 0; book->roots && k < book->width; k++)
        values[k] = values[k] > 1e-300 ? exponential(logarithm(values[k]) / 2) : 0;
#endif
    for (i = 0; OUTPUTS > 1 && i < book->levels; i++) {
        double distance = 0;
        for (k = 0; k < book->width; k++, point++)
            distance += (values[k] - *point) * (values[k] - *point);
        if (!i || distance < least)
            least = distance, nearest = i;
    }
#endif
    return nearest;
}
#endif

/* A payload's format, as a full header and as a short one name it. */
enum { FLOAT32 = 1, FLOAT16 = 2, SYMBOLS = 35, SHORT_SYMBOLS = 5 };

/* Writes the payload and its format, and returns its size. */
static unsigned describe(const double *x, double *y, unsigned char *payload, unsigned *format)
{
    unsigned k, size = 0;
#if CELLS
    uint32_t at = CELL_TREE, cell = (uint32_t)leaf(&at, x);
#else
    uint32_t cell = 0;
#endif
    (void)x, (void)cell;
#if PAIRS /* one symbol, for the cell and the step from the cell's mean */
    uint32_t entry;
    for (k = 0; k < OUTPUTS; k++)
        y[k] -= means[cell % COUNT(means)][k];
    entry = PAIR_TABLE + (cell * books[0].levels + symbol(books, y)) * PAIR_BITS;
    payload[size++] = (unsigned char)take(&entry, PAIR_BITS);
    *format = SYMBOLS;
#elif BOOKS /* one number in mixed radix, whose lowest digit is the first book's symbol */
    for (; size < SYMBOL_BYTES; size++)
        payload[size] = 0;
    y += OUTPUTS;
    for (k = COUNT(books); k--;) {
        uint32_t carry = symbol(&books[k], y -= books[k].width), byte;
        for (byte = size; byte--; carry >>= 8)
            payload[byte] = (unsigned char)(carry += payload[byte] * books[k].levels);
    }
    *format = SYMBOLS;
#else /* floats */
    *format = HALVES ? FLOAT16 : FLOAT32;
#if CELLS
    y[OUTPUTS] = cell * STEP;
#endif
    for (k = 0; k < OUTPUTS + CELLS; k++) {
        y[k] = clipped(y[k], -LARGEST, LARGEST);
#if ROUNDS
        y[k] = rounded(y[k] / STEP) * STEP;
        if (y[k] > 2048 * STEP || y[k] < -2048 * STEP)
            *format = FLOAT32;
#endif
    }
    for (k = 0; k < OUTPUTS + CELLS; k++) {
        union { float value; uint32_t bits; } number;
        unsigned bytes = *format == FLOAT16 ? 2 : 4;
        number.value = (float)y[k];
        if (bytes == 2) /* which holds it exactly */
            number.bits = (number.bits >> 16 & 0x8000) | (y[k] == 0 ? 0 : (number.bits >> 13 & 0x3FFFF) - 0x1C000);
        for (; bytes; bytes--, number.bits >>= 8)
            payload[size++] = (unsigned char)number.bits;
    }
#endif
    return size;
}

/* Puts the header before a payload that lies two bytes in, and returns the frame's size. */
static unsigned enclose(unsigned char *frame, unsigned size, unsigned format)
{
    uint32_t check = 0xFFFF;
    unsigned i, bit;
    frame[0] = KIND;
#if COLONNADE_FRAME_BYTES > 10
    if (size > 8) {
        frame[1] = (unsigned char)format;
        for (check = 0xFFFFFFFF, i = 0; i < 2 + size; i++)
            for (check ^= frame[i], bit = 8; bit; bit--)
                check = check >> 1 ^ (check & 1 ? 0xEDB88320 : 0);
        for (i = size; i--;)
            frame[6 + i] = frame[2 + i];
        for (i = 0; i < 4; i++)
            frame[2 + i] = (unsigned char)(~check >> 8 * i);
        return 6 + size;
    }
#endif
    frame[1] = (unsigned char)(format == SYMBOLS ? SHORT_SYMBOLS : format);
    for (i = 0; i < 2 + size; i++)
        for (check ^= (uint32_t)frame[i] << 8, bit = 8; bit; bit--)
            check = check << 1 ^ (check & 0x8000 ? 0x1021 : 0);
    frame[0] = (unsigned char)(0x80u | (unsigned)frame[1] << 4 | (check >> 8 & 0xF));
    frame[1] = (unsigned char)check;
    return 2 + size;
}

unsigned colonnade_frame(const double readings[COLONNADE_READINGS], unsigned char frame[COLONNADE_FRAME_BYTES])
{
    double x[COLUMNS], y[OUTPUTS + 1];
    unsigned format, size;
    if (!encode(readings, x))
        return 0;
    model(x, y);
#if EVIDENCE
    weigh(y);
#endif
    size = describe(x, y, frame + 2, &format);
    return enclose(frame, size, format);
}
