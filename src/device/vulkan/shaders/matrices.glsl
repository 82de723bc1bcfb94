// Cooperative matrices, whose operands are BF16 if OPERAND_BF16 is defined and F16 if not.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#ifdef OPERAND_BF16
#extension GL_EXT_bfloat16 : require
#define operand bfloat16_t
#else
#define operand float16_t
#endif
