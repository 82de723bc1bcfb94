// Cooperative matrices, whose operands are F16 unless OPERAND_BF16 or OPERAND_I8 is defined.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#if defined(OPERAND_I8)
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define operand int8_t
#define operand_sum int
const uint OPERAND_BYTES = 1;
#elif defined(OPERAND_BF16)
#extension GL_EXT_bfloat16 : require
#define operand bfloat16_t
#define operand_sum float
const uint OPERAND_BYTES = 2;
#else
#define operand float16_t
#define operand_sum float
const uint OPERAND_BYTES = 2;
#endif
