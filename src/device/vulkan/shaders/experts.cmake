# The shaders of launch_experts.c
