// Part of an imaginary program. The demo's synthetic profiles refer to its lines.
#include "scale.h"

namespace scale {

void to_linear(const uint8_t *input, float *output, size_t size) {
  for (size_t index = 0; index < size; index++)
    output[index] = srgb_table[input[index]];
}

template <int Lobes>
void Lanczos<Lobes>::filter_row(const float *input, float *output, int output_width) {
  for (int x = 0; x < output_width; x++) {
    const float *kernel = &weights[x * tap_count];
    const float *pixels = &input[offsets[x]];
    // Vectorizing this loop reorders the additions.
    float sum = 0;
    for (int tap = 0; tap < tap_count; tap++)
      sum += kernel[tap] * pixels[tap];
    output[x] = sum;
  }
}

template <int Lobes>
void Lanczos<Lobes>::filter_column(const float *rows, uint8_t *output, int width) {
  std::vector<float> sums(width);
  for (int row = 0; row < tap_count; row++)
    for (int x = 0; x < width; x++)
      sums[x] += weights[row] * rows[row * width + x];
  for (int column = 0; column < width; column++)
    output[column] = to_srgb(sums[column]);
}

}  // namespace scale
