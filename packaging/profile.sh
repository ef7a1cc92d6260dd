# shellcheck shell=sh disable=SC3013,SC3044
# Puts plugin-shim's optional links first on PATH, for the hosts that are installed.
# Such a link only executes the real host, unless TF_PLUGIN_WRAPPER, SHIM_POLICY or
# the like is set: see shim(1). This file starts no process, and does nothing once
# the package is removed.

for _shim_host in terraform tofu terragrunt tflint packer; do
	_shim_link='/usr/lib/plugin-shim/optional'/$_shim_host/$_shim_host
	[ -x "$_shim_link" ] || continue
	case :${PATH-}: in *:"${_shim_link%/*}":*) continue ;; esac
	_shim_rest=${PATH-}:
	while [ -n "$_shim_rest" ]; do
		_shim_host=${_shim_rest%%:*}/${_shim_link##*/}
		_shim_rest=${_shim_rest#*:}
		if [ -f "$_shim_host" ] && [ -x "$_shim_host" ] && ! [ "$_shim_host" -ef "$_shim_link" ]; then
			export PATH="${_shim_link%/*}:$PATH"
			# bash would keep trying a link that was removed with the package.
			[ -z "${BASH_VERSION-}" ] || shopt -s checkhash
			break
		fi
	done
done
unset _shim_link _shim_rest _shim_host
