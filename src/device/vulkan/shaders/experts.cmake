# The shaders of launch_experts.c
foreach(name few_up few_down operand sort combine plain)
    add_shader(experts_${name} experts_${name} PLAIN)
endforeach()
add_shader(experts_dot experts_plain DOT -DOPERAND_I8)
add_shader(experts_matrix experts_matrix MATRIX)
