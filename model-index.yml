# The weights are bundled in the package. docs/results.md has their figures.
Import:
- configs/siamese_fcos/metafile.yml
- configs/ms_rpn/metafile.yml
- configs/similarity_fcos/metafile.yml
