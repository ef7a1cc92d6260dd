{
  description = "Launcher for Terraform providers and other go-plugin plugins";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    let
      # A flake knows no tags. Nix also hides the commit when it has to go without a lock file,
      # but a source that came through git archive still names that.
      archived = builtins.match "([0-9a-f]+) .*" (builtins.readFile ./packaging/archived);
      commit = self.rev or self.dirtyRev or (if archived == null then null else builtins.head archived);
      revision = if commit == null then "devel" else "${self.lastModifiedDate}.g${builtins.substring 0 7 commit}";
      packageOf = pkgs: pkgs.callPackage ./packaging/nix/package.nix { inherit revision; };
    in
    {
      overlays.default =
        final: prev: import ./packaging/nix/overlay.nix final prev // { plugin-shim = packageOf final; };

      packages = nixpkgs.lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system: rec {
        plugin-shim = packageOf nixpkgs.legacyPackages.${system};
        default = plugin-shim;
      });
    };
}
