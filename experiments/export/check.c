/* Written by Colonnade. Holds the agent to the frames that Python sends, and prints its own with -v. */

#include <stdio.h>
#include <string.h>

#include "agent.h"
#include "vectors.h"

int main(int count, char **arguments)
{
    unsigned long rows = sizeof vectors / sizeof *vectors, row, same = 0, bytes = 0;
    int prints = count > 1 && !strcmp(arguments[1], "-v");
    for (row = 0; row < rows; row++) {
        const struct vector *vector = &vectors[row];
        unsigned char frame[COLONNADE_FRAME_BYTES];
        double readings[COLONNADE_READINGS];
        unsigned i, size;
        for (i = 0; i < COLONNADE_READINGS; i++) {
            readings[i] = vector->numbers[i];
#ifdef COLONNADE_HAS_TEXT
            if (vector->texts[i])
                readings[i] = colonnade_category(i, vector->texts[i]);
#endif
        }
        bytes += size = colonnade_frame(readings, frame);
        same += size == vector->size && !memcmp(frame, vector->frame, size);
        for (i = 0; prints && i < size; i++)
            printf("%02x", frame[i]);
        if (prints)
            putchar('\n');
    }
    if (!prints)
        printf("%lu of %lu frames are the same as Python's; they take %lu bytes\n", same, rows, bytes);
    /* A value on the edge of a rounding may fall to either side: one in 1,000 may, or one in all from 100. */
    return (rows - same) * 1000 > (rows >= 100 && rows < 1000 ? 1000 : rows);
}
