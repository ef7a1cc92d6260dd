# A stand-in for the little of nixpkgs that packaging/nix and docs/nix.md use, so
# that the tests need no network. It refuses what nixpkgs refuses: an unfree
# package that was not allowed, and a withPlugins that a package does not have.
#
# Its tools are copies of the directories in $STAND_IN: busybox, shim, terraform,
# tflint, packer and providers.
{ config ? { }, overlays ? [ ] }:
let
  given = name: /. + "${builtins.getEnv "STAND_IN"}/${name}";
  pkgs = builtins.foldl' (prev: overlay: prev // overlay pkgs prev) base (overlays ++ [ builtShim ]);
  # buildGoModule only evaluates here, so the release binary takes the package's place.
  builtShim = _: _: { plugin-shim = given "shim"; };

  base = rec {
    lib = rec {
      licenses = { mit.free = true; mpl20.free = true; bsl11.free = false; };
      genAttrs = names: f: builtins.listToAttrs (map (name: { inherit name; value = f name; }) names);
      escapeShellArgs = args: toString (map (arg: "'${builtins.replaceStrings [ "'" ] [ "'\\''" ] (toString arg)}'") args);
      optionals = condition: list: if condition then list else [ ];
      optionalAttrs = condition: set: if condition then set else { };
      getName = package: package.pname or (builtins.parseDrvName package.name).name;
      getVersion = package: package.version or (builtins.parseDrvName package.name).version;
      getBin = package: package.bin or package;
      removeSuffix = suffix: text: let m = builtins.match "(.*)${suffix}" text; in if m == null then text else builtins.head m;
    };
    callPackage = file: args: import file (builtins.intersectAttrs (builtins.functionArgs (import file)) pkgs // args);

    # The test carries out the recipe itself, with this machine's Go.
    buildGoModule = recipe: recipe;

    shell = derivation {
      name = "shell";
      system = builtins.currentSystem;
      builder = "${given "busybox"}/busybox";
      args = [ "sh" "-ec" "$builder mkdir -p $out/bin; $builder --install -s $out/bin" ];
    };
    runtimeShell = "${shell}/bin/sh";

    runCommand = name: attrs: script:
      let
        package = derivation (removeAttrs attrs [ "meta" "passthru" ] // {
          inherit name;
          inherit (shell) system builder;
          PATH = builtins.concatStringsSep ":" (map (input: "${input}/bin") (attrs.nativeBuildInputs or [ ] ++ [ shell ]));
          CHECKPOINT_DISABLE = 1;
          args = [ "sh" "-ec" script ];
        }) // { meta = attrs.meta or { }; passthru = attrs.passthru or { }; } // attrs.passthru or { };
        allowed = package.meta.license.free or true || config.allowUnfree or false || (config.allowUnfreePredicate or (_: false)) package;
        refusal = throw "Package ${name} has an unfree license, refusing to evaluate";
      in
      package // lib.optionalAttrs (!allowed) { outPath = refusal; drvPath = refusal; };

    # Like makeWrapper's result: a script with the host's name that executes it.
    wrapper = name: attrs: program: host: setup: runCommand name attrs ''
      mkdir -p $out/bin
      ${setup}
      printf '#!${runtimeShell}\n%s\nexec ${host}/bin/${program} "$@"\n' "$exports" >$out/bin/${program}
      chmod +x $out/bin/${program}
    '';
    host = pname: attrs: runCommand "${pname}-1.0" (attrs // { inherit pname; }) "mkdir -p $out/bin; cp ${given pname}/${pname} $out/bin";

    # Each provider becomes a script too. nixpkgs patches its hosts to look in a
    # directory of its own; these are told with -plugin-dir.
    terraform =
      let
        meta = { license = lib.licenses.bsl11; mainProgram = "terraform"; };
      in
        host "terraform" {
          inherit meta;
          passthru.plugins.hashicorp_local = given "providers";
          passthru.full = terraform.withPlugins builtins.attrValues;
          passthru.withPlugins = choose: wrapper "terraform-with-plugins-1.0" { inherit meta; pname = "terraform"; } "terraform" terraform ''
            for dir in ${builtins.concatStringsSep " " (choose { hashicorp_local = "${given "providers"}"; })}; do
              for file in $(cd $dir; find . -type f); do
                mkdir -p $out/providers/$(dirname $file)
                printf '#!${runtimeShell}\nexec %s "$@"\n' $dir/$file >$out/providers/$file
                chmod +x $out/providers/$file
              done
            done
            exports="export TF_CLI_ARGS_init=-plugin-dir=$out/providers"
          '';
        };

    packer = host "packer" { meta.license = lib.licenses.bsl11; };
    tflint = host "tflint" {
      meta = { license = lib.licenses.mpl20; mainProgram = "tflint"; };
      passthru.withPlugins = _: wrapper "tflint-with-plugins-1.0" { } "tflint" tflint "";
    };
  };
in
pkgs
