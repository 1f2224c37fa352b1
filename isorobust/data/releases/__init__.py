"""One reader for each published form of a dataset, behind both its folder and its TFDS builder."""

from isorobust.data.releases import modelnet, scanobjectnn, shapenetpart

# The first release of each dataset is the default config of its builder.
RELEASES = {
    "modelnet40": (modelnet.RAW_40, modelnet.HDF5_40, modelnet.RESAMPLED_40),
    "modelnet10": (modelnet.RAW_10, modelnet.RESAMPLED_10),
    "shapenetpart": (shapenetpart.NORMAL, shapenetpart.POINTS, shapenetpart.HDF5),
    "scanobjectnn": (scanobjectnn.BACKGROUND, scanobjectnn.OBJECT_ONLY, scanobjectnn.HARDEST),
}
