#compdef pumice
# zsh's completion for pumice, which asks the program itself.
local line result=1
local -a offers
for line in ${(f)"$(${(Q)~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"}; do
    if [[ $line == "<files>" ]]; then
        _files && result=0
    else
        offers+=("${${line%$'\t'}/$'\t'/:}")
    fi
done
_describe argument offers && result=0
return result
