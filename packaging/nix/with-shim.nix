# Makes a package whose one program is a host under `shim run`:
#
#   withShim { package = pkgs.terraform; flags = [ "--tmpfs" ]; }
{
  lib,
  writeShellScriptBin,
  plugin-shim,
}:
{
  package,
  program ? package.meta.mainProgram or "terraform",
  flags ? [ ],
}:
writeShellScriptBin program ''
  exec ${plugin-shim}/bin/shim run ${lib.escapeShellArgs flags} -- ${package}/bin/${program} "$@"
''
