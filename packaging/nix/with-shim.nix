# Makes a package whose one program is a host under `shim run`:
#
#   withShim { package = pkgs.terraform; policy = ./policy.toml; }
{
  lib,
  runCommand,
  runtimeShell,
  plugin-shim,
}:
let
  withShim =
    {
      package,
      # nixpkgs gives packer no mainProgram, nor what tflint.withPlugins returns.
      program ? package.meta.mainProgram or (lib.removeSuffix "-with-plugins" (lib.getName package)),
      policy ? null,
      flags ? [ ],
    }@args:
    let
      host = "${lib.getBin package}/bin/${program}";
      policyFlags = lib.optionals (policy != null) [ "--policy" "${policy}" ];
    in
    runCommand "${program}-with-shim"
      {
        inherit host program;
        script = ''
          #!${runtimeShell}
          exec ${plugin-shim}/bin/shim run ${lib.escapeShellArgs (policyFlags ++ flags)} -- ${host} "$@"
        '';
        meta.mainProgram = program;
        passthru = lib.optionalAttrs (package ? withPlugins) {
          withPlugins = choose: withShim (args // { package = package.withPlugins choose; });
        };
      }
      ''
        if [ ! -x "$host" ]; then
          echo "withShim: $host does not exist; name the host with the argument program" >&2
          exit 1
        fi
        mkdir -p "$out/bin"
        printf %s "$script" >"$out/bin/$program"
        chmod +x "$out/bin/$program"
      '';
in
withShim
