/* Plain scalar arithmetic, written apart from the library's, for checking its reductions. */
#ifndef GALOP_TESTS_REFERENCE_H
#define GALOP_TESTS_REFERENCE_H

#include <galop/galop.h>

uint64_t scramble(uint64_t x);

/* An element's bits, from a seed. Floats are mostly near 1, and sometimes any bits at all. */
uint64_t sample_element(DLDataType dtype, uint64_t seed);

/* The same, but up to 8 have one sum and one product in any order and any precision. */
uint64_t exact_element(DLDataType dtype, uint64_t seed);

/* Between a floating-point element's bits and its value. */
double decode(DLDataType dtype, uint64_t bits);
uint64_t encode(DLDataType dtype, double value);

uint64_t reference_reduce(DLDataType dtype, galop_reduction_t reduction, const uint64_t *elements,
                          int count);

/* The product of an element and a factor of any type that may scale it. */
uint64_t reference_scale(DLDataType dtype, uint64_t bits, DLDataType of_factor, uint64_t factor);

/* One part of the product, from those of the factors. */
uint64_t reference_complex_product(DLDataType part, const uint64_t *reals,
                                   const uint64_t *imaginaries, int count, bool imaginary);

bool is_nan(DLDataType dtype, uint64_t bits);

#endif
