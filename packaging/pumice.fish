# fish's completion for pumice, which asks the program itself.
function __pumice_complete
    set -l words (commandline -opc)
    set -l unfinished (commandline -ct)
    for line in ($words[1] --complete $words[2..] "$unfinished" 2>/dev/null)
        if test "$line" = "<files>"
            __fish_complete_path "$unfinished"
        else
            printf '%s\n' $line
        end
    end
end
complete -c pumice -f -a '(__pumice_complete)'
