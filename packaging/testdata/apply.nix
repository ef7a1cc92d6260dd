# Applies a Terraform configuration in a Nix build, bare and through withShim.
{ name ? "hello", config ? null, policy ? null }:
let
  pkgs = import ./nixpkgs {
    config.allowUnfree = true;
    overlays = [ (import ../nix/overlay.nix) ];
  };
  local = p: [ p.hashicorp_local ];
  terraform = pkgs.terraform.withPlugins local;
  apply = package: pkgs.runCommand name { nativeBuildInputs = [ package ]; TF_LOG = "debug"; SHIM_LOG = "debug"; } ''
    cp ${config} main.tf
    terraform init -no-color
    terraform apply -no-color -auto-approve
    cp hello.txt $out
  '';
in
{
  bare = apply terraform;
  wrapped = apply (pkgs.withShim { package = terraform; });
  pluginsLast = apply ((pkgs.withShim { package = pkgs.terraform; }).withPlugins local);
  isolated = apply (pkgs.withShim { package = terraform; flags = [ "--offline" "hashicorp/*" "--tmpfs" ]; });
  confined = apply (pkgs.withShim { package = terraform; inherit policy; });

  kept =
    let
      wrapped = pkgs.withShim { package = pkgs.terraform; };
    in
    {
      inherit (wrapped) version meta;
      plugins = builtins.attrNames wrapped.passthru.plugins;
      full = wrapped.full.name;
    };

  packer = pkgs.withShim { package = pkgs.packer; };
  tflint = pkgs.withShim { package = pkgs.tflint.withPlugins (_: [ ]); };
  misnamed = pkgs.withShim { package = pkgs.packer; program = "terraform"; };
}
