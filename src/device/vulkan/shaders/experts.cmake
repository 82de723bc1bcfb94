# The shaders of launch_experts.c, and the matrix-vector product in whole numbers
foreach(name few_up few_down operand sort combine plain)
    add_shader(experts_${name} experts_${name} PLAIN)
endforeach()
foreach(name matvec experts_few_up experts_few_down)
    add_shader(${name}_int16 ${name} DOT -O -DOPERAND_I16)
endforeach()
add_shader(experts_dot experts_plain DOT -DOPERAND_I8)
add_shader(experts_matrix experts_matrix MATRIX)
