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
      passthru = package.passthru or { };
      again = package: withShim (args // { inherit package; });
      # What leads to another build of the host has to keep shim, or it would drop the policy in silence.
      variants = builtins.intersectAttrs (passthru // builtins.intersectAttrs { withPlugins = null; } package) {
        withPlugins = choose: again (package.withPlugins choose);
        override = change: again (package.override change);
        overrideAttrs = change: again (package.overrideAttrs change);
        overrideDerivation = change: again (package.overrideDerivation change);
        full = again package.full;
      };
    in
    runCommand "${program}-with-shim"
      {
        pname = lib.getName package; # by which an unfree host is allowed
        version = lib.getVersion package;
        inherit host program;
        script = ''
          #!${runtimeShell}
          exec ${plugin-shim}/bin/shim run ${lib.escapeShellArgs (policyFlags ++ flags)} -- ${host} "$@"
        '';
        # The host's other outputs, such as man, are not this package's.
        meta = removeAttrs (package.meta or { }) [ "name" "outputsToInstall" ] // { mainProgram = program; };
        passthru = passthru // variants;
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
