# Sourced by the scripts: where the tools are kept. The folder is shared by all checkouts.
export LAKEGATE_TOOLS=${LAKEGATE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/lakegate-tools}
