# The plugin-shim package, for callPackage. It needs the Go release in go.mod.
{
  lib,
  buildGoModule,
  revision ? "devel", # the commit's time and id, as packaging/version writes them
  version ?
    let
      recorded = lib.removeSuffix "\n" (builtins.readFile ../../cmd/shim/version.txt);
    in
    if builtins.match ".*[~+]" recorded == null then recorded else recorded + revision,
}:
buildGoModule {
  pname = "plugin-shim";
  name = "plugin-shim-${builtins.replaceStrings [ "~" ] [ "-" ] version}"; # a store path can't hold a tilde
  inherit version;

  src = builtins.path {
    name = "plugin-shim-source";
    path = ../..;
    # Leave out what a checkout gathers. buildGoModule refuses a vendor/.
    filter =
      path: _:
      !builtins.elem path (
        map (name: toString (../.. + "/${name}")) [ ".cache" ".git" "bin" "dist" "result" "vendor" ]
      );
  };
  vendorHash = "sha256-HLkFp4kYa9OoNX1JYRGmZyVdo1tYXlPRLciHpZJQUts="; # kept by ./update-vendor-hash

  subPackages = [ "cmd/shim" ];
  env.CGO_ENABLED = 0;
  ldflags = [ "-s" "-w" "-X main.version=${version}" ];
  postInstall = ''
    sh packaging/furnish "$out"
  '';

  meta = {
    description = "Launcher for Terraform providers and other go-plugin plugins";
    homepage = "https://github.com/plugin-shim/plugin-shim";
    license = lib.licenses.mit;
    mainProgram = "shim";
    platforms = [ "x86_64-linux" "aarch64-linux" ];
  };
}
