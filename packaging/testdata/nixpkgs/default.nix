# A stand-in for the little of nixpkgs that packaging/nix uses, so that the
# tests need no network. Its only tool is a static busybox, in the given directory.
{ busybox ? null, overlays ? [ ] }:
let
  pkgs = builtins.foldl' (prev: overlay: prev // overlay pkgs prev) base overlays;
  base = rec {
    lib = {
      licenses.mit = "MIT";
      genAttrs = names: f: builtins.listToAttrs (map (name: { inherit name; value = f name; }) names);
      escapeShellArgs = args: toString (map (arg: "'${builtins.replaceStrings [ "'" ] [ "'\\''" ] arg}'") args);
    };
    callPackage = file: args: import file (builtins.intersectAttrs (builtins.functionArgs (import file)) pkgs // args);

    # The test carries out the recipe itself, with this machine's Go.
    buildGoModule = recipe: recipe;

    runCommand = name: env: script: derivation (env // {
      inherit name;
      system = builtins.currentSystem;
      builder = "${busybox}/busybox";
      PATH = "${shell}/bin";
      args = [ "sh" "-ec" script ];
    });
    shell = derivation {
      name = "shell";
      system = builtins.currentSystem;
      builder = "${busybox}/busybox";
      args = [ "sh" "-ec" "$builder mkdir -p $out/bin; $builder --install -s $out/bin" ];
    };
    writeShellScriptBin = name: text: runCommand name { text = "#!${shell}/bin/sh\n${text}"; } ''
      mkdir -p $out/bin
      printf %s "$text" >$out/bin/${name}
      chmod +x $out/bin/${name}
    '';
  };
in
pkgs
