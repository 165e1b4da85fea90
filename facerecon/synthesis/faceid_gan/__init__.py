"""FaceID-GAN (Shen et al. 2018): a face drawn anew from its identity feature. See docs/repose.md."""
