final: _: {
  plugin-shim = final.callPackage ./package.nix { };
  withShim = final.callPackage ./with-shim.nix { };
}
