# The shaders of launch_sequences.c
