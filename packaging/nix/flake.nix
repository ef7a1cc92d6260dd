{
  description = "Launcher for Terraform providers and other go-plugin plugins";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    {
      overlays.default = import ./overlay.nix;

      packages = nixpkgs.lib.genAttrs [ "x86_64-linux" "aarch64-linux" ] (system: rec {
        plugin-shim = nixpkgs.legacyPackages.${system}.callPackage ./package.nix { };
        default = plugin-shim;
      });
    };
}
