/* The loops of kernels/jpeg_lanes.c for x86-64, where they need every register: three for each
 * lane, one for the machine and two to work in. What is used once a round lives in vector
 * registers. A compiler spills to the stack instead, and a load from there waits for the address of
 * every earlier store, which puts the lanes back in series.
 *
 *   lane     0     1     2     3
 *   bits     rbx   rdx   rsi   rbp    from the top down, ending in a marker bit
 *   state    r8    r9    r10   r11
 *   output   r12   r13   r14   r15
 *   byte     xmm0  xmm1  xmm2  xmm3   where `bits` was loaded from
 *   bit      xmm4  xmm5  xmm6  xmm7   when walking
 *
 * rdi is the machine, xmm8 the lanes, xmm9 the rounds left and xmm10 the stream. rbp may be the
 * frame pointer, which cannot be declared as clobbered, so it waits in xmm11. */
#include "kernels/jpeg.h"

_Static_assert(FL_JPEG_LANES == 4 && FL_JPEG_ROUND_STEPS == 3, "the loops are written out");
_Static_assert(sizeof(fl_jpeg_lane) == 24 && offsetof(fl_jpeg_state, shift) == 0 &&
                   offsetof(fl_jpeg_state, slot) == 1 && offsetof(fl_jpeg_state, base) == 2 &&
                   offsetof(fl_jpeg_state, table) == 4,
               "the loops know these layouts");

// clang-format off
#define EACH_LANE(DO)                                                                              \
    DO("0", "%%rbx", "%%r8", "%%r12", "%%xmm0", "%%xmm4")                                          \
    DO("24", "%%rdx", "%%r9", "%%r13", "%%xmm1", "%%xmm5")                                         \
    DO("48", "%%rsi", "%%r10", "%%r14", "%%xmm2", "%%xmm6")                                        \
    DO("72", "%%rbp", "%%r11", "%%r15", "%%xmm3", "%%xmm7")

/* With the lanes in rax, where they are on the way in and on every way out. */
#define FIELD(lane, name) lane "+%c[" #name "](%%rax)"

#define ENTER(lane, bits, state, output, byte, bit)                                                \
    "mov " FIELD(lane, state_field) ", " state "d\n"                                               \
    "mov " FIELD(lane, output_field) ", " output "\n"                                              \
    "mov " FIELD(lane, bit_field) ", %%ecx\n"                                                      \
    "vmovd %%ecx, " bit "\n"                                                                       \
    "vpsrlq $3, " bit ", " byte "\n"                                                               \
    "vpaddq %%xmm10, " byte ", " byte "\n"                                                         \
    "and $7, %%ecx\n"                                                                              \
    "mov $1, " bits "\n"                                                                           \
    "shlx %%rcx, " bits ", " bits "\n"

#define LEAVE(lane, bits, state, output, byte, bit)                                                \
    "mov " state "d, " FIELD(lane, state_field) "\n"                                               \
    "mov " output ", " FIELD(lane, output_field) "\n"                                              \
    "vpsubq %%xmm10, " byte ", " byte "\n"                                                         \
    "vmovq " byte ", %%rcx\n"                                                                      \
    "tzcnt " bits ", " bits "\n"                                                                   \
    "lea (" bits ",%%rcx,8), %%ecx\n"                                                              \
    "mov %%ecx, " FIELD(lane, bit_field) "\n"

#define REFILL(lane, bits, state, output, byte, bit)                                               \
    "tzcnt " bits ", " bits "\n"                                                                   \
    "vmovq " byte ", %%rax\n"                                                                      \
    "mov " bits ", %%rcx\n"                                                                        \
    "shr $3, %%ecx\n"                                                                              \
    "add %%rcx, %%rax\n"                                                                           \
    "movbe (%%rax), %%rcx\n"                                                                       \
    "vmovq %%rax, " byte "\n"                                                                      \
    "and $7, " bits "\n"                                                                           \
    "or $1, %%rcx\n"                                                                               \
    "shlx " bits ", %%rcx, " bits "\n"

/* Decoding is bound by the loads in flight, so it takes a state apart in registers. */
#define DECODE(lane, bits, state, output, byte, bit)                                               \
    "mov %c[states](%%rdi," state ",8), " state "\n"                                               \
    "shrx " state ", " bits ", %%rax\n"                                                            \
    "rorx $32, " state ", %%rcx\n"                                                                 \
    "add %%ecx, %%eax\n"                                                                           \
    "shr $16, " state "d\n"                                                                        \
    "mov %c[symbols](%%rdi,%%rax,4), %%eax\n"                                                      \
    "movzbl %%ah, %%ecx\n"                                                                         \
    "add %%ecx, " state "d\n"                                                                      \
    "mov %%eax, %%ecx\n"                                                                           \
    "neg %%ecx\n"                                                                                  \
    "shrx %%rcx, " bits ", %%rcx\n"                                                                \
    "shlx %%rax, " bits ", " bits "\n"                                                             \
    "shr $16, %%eax\n"                                                                             \
    "add %%eax, %%ecx\n"                                                                           \
    "movzbl 1+%c[states](%%rdi," state ",8), %%eax\n"                                              \
    "mov %%cx, (" output ",%%rax,2)\n"                                                             \
    "add %c[output_bytes](%%rdi," state ",8), " output "\n"

/* Walking is bound by the latency from one state to the next, so it loads each field by itself. */
#define WALK(lane, bits, state, output, byte, bit)                                                 \
    "movzbl %c[states](%%rdi," state ",8), %%eax\n"                                                \
    "shrx %%rax, " bits ", %%rax\n"                                                                \
    "add 4+%c[states](%%rdi," state ",8), %%eax\n"                                                 \
    "movzwl 2+%c[states](%%rdi," state ",8), " state "d\n"                                         \
    "movzbl 1+%c[steps](%%rdi,%%rax,2), %%ecx\n"                                                   \
    "movzbl %c[steps](%%rdi,%%rax,2), %%eax\n"                                                     \
    "add %%ecx, " state "d\n"                                                                      \
    "shlx %%rax, " bits ", " bits "\n"                                                             \
    "vmovd %%eax, %%xmm12\n"                                                                       \
    "vpaddd %%xmm12, " bit ", " bit "\n"                                                           \
    "vmovd " bit ", (" output ")\n"                                                                \
    "add %c[output_bytes](%%rdi," state ",8), " output "\n"

#define CHECK_STALL(state)                                                                         \
    "cmp %[stalled], " state "b\n"                                                                 \
    "jae 2f\n"

#define CHECK_OUTPUT(lane, bits, state, output, byte, bit)                                         \
    "cmp " FIELD(lane, limit_field) ", " output "\n"                                               \
    "jae 2f\n"                                                                                     \
    CHECK_STALL(state)

#define CHECK_BIT(lane, bits, state, output, byte, bit)                                            \
    "vmovd " bit ", %%ecx\n"                                                                       \
    "cmp " FIELD(lane, limit_field) ", %%rcx\n"                                                    \
    "jae 2f\n"                                                                                     \
    CHECK_STALL(state)

#define RUN(STEP, CHECK)                                                                           \
    __asm__ volatile(                                                                              \
        "vmovq %%rax, %%xmm8\n"                                                                    \
        "vmovd %%ecx, %%xmm9\n"                                                                    \
        "vmovq %%rsi, %%xmm10\n"                                                                   \
        "vmovq %%rbp, %%xmm11\n"                                                                   \
        "vpcmpeqd %%xmm13, %%xmm13, %%xmm13\n"                                                     \
        EACH_LANE(ENTER)                                                                           \
        ".p2align 6\n"                                                                             \
        "1:\n"                                                                                     \
        EACH_LANE(REFILL)                                                                          \
        ".rept 3\n"                                                                                \
        EACH_LANE(STEP)                                                                            \
        ".endr\n"                                                                                  \
        "vmovq %%xmm8, %%rax\n"                                                                    \
        EACH_LANE(CHECK)                                                                           \
        "vpaddd %%xmm13, %%xmm9, %%xmm9\n"                                                         \
        "vmovd %%xmm9, %%ecx\n"                                                                    \
        "test %%ecx, %%ecx\n"                                                                      \
        "jnz 1b\n"                                                                                 \
        "2:\n"                                                                                     \
        EACH_LANE(LEAVE)                                                                           \
        "vmovq %%xmm11, %%rbp"                                                                     \
        : "+S"(stream), "+c"(rounds)                                                               \
        : "D"(machine), "a"(lanes),                                                                \
          [symbols] "i"(offsetof(fl_jpeg_machine, symbols)),                                       \
          [steps] "i"(offsetof(fl_jpeg_machine, steps)),                                           \
          [states] "i"(offsetof(fl_jpeg_machine, states)),                                         \
          [output_bytes] "i"(offsetof(fl_jpeg_machine, output_bytes)),                             \
          [state_field] "i"(offsetof(fl_jpeg_lane, state)),                                        \
          [output_field] "i"(offsetof(fl_jpeg_lane, output)),                                      \
          [limit_field] "i"(offsetof(fl_jpeg_lane, limit)),                                        \
          [bit_field] "i"(offsetof(fl_jpeg_lane, bit)),                                            \
          [stalled] "i"(FL_JPEG_STALLED)                                                           \
        : "rbx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",      \
          "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",        \
          "xmm12", "xmm13", "cc", "memory")
// clang-format on

void fl_jpeg_decode_avx2(const fl_jpeg_machine *machine, const uint8_t *stream,
                         fl_jpeg_lane lanes[FL_JPEG_LANES], uint32_t rounds) {
    RUN(DECODE, CHECK_OUTPUT);
}

void fl_jpeg_walk_avx2(const fl_jpeg_machine *machine, const uint8_t *stream,
                       fl_jpeg_lane lanes[FL_JPEG_LANES], uint32_t rounds) {
    RUN(WALK, CHECK_BIT);
}
