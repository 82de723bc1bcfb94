// Sums and maxima over a team: a run of threads whose count is a power of two. Every thread of the
// workgroup must take part, and each receives its team's result.

shared float subgroup_results[THREADS / SUBGROUP];

float team_reduce(float value, uint team, bool is_max) {
    [[unroll]] for (uint distance = 1; distance < min(team, SUBGROUP); distance *= 2) {
        float other = subgroupShuffleXor(value, distance);
        value = is_max ? max(value, other) : value + other;
    }
    if (team <= SUBGROUP)
        return value;

    barrier();
    if (gl_SubgroupInvocationID == 0)
        subgroup_results[gl_SubgroupID] = value;
    barrier();
    uint count = team / SUBGROUP, first = gl_SubgroupID / count * count;
    value = subgroup_results[first];
    [[unroll]] for (uint i = 1; i < count; i++)
        value = is_max ? max(value, subgroup_results[first + i]) : value + subgroup_results[first + i];
    return value;
}

float team_sum(float value, uint team) {
    return team_reduce(value, team, false);
}

float team_max(float value, uint team) {
    return team_reduce(value, team, true);
}
