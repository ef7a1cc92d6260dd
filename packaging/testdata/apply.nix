# Applies a Terraform configuration in a Nix build, bare and through withShim.
{ name, busybox, shim, terraform, plugins, config }:
let
  pkgs = import ./nixpkgs {
    inherit busybox;
    overlays = [ (import ../nix/overlay.nix) (_: _: { plugin-shim = shim; }) ];
  };
  apply = package: pkgs.runCommand name { CHECKPOINT_DISABLE = 1; TF_LOG = "debug"; SHIM_LOG = "debug"; } ''
    cp ${config} main.tf
    ${package}/bin/terraform init -no-color -plugin-dir=${plugins}
    ${package}/bin/terraform apply -no-color -auto-approve
    cp hello.txt $out
  '';
in
{
  bare = apply terraform;
  wrapped = apply (pkgs.withShim { package = terraform; });
  isolated = apply (pkgs.withShim { package = terraform; flags = [ "--offline" "terraform-provider-*" "--tmpfs" ]; });
}
