"""El Niño as the first EOF of Pacific winter sea-surface temperatures.

The field ships with the package eofs: pip install eofs netCDF4
"""

import matplotlib.pyplot as plt
import xarray as xr
from eofs.examples import example_data_path

import pcastream

sst = xr.open_dataset(example_data_path("sst_ndjfm_anom.nc"), chunks={"time": 10})["sst"]
# Lazy: no anomaly is computed until the fit reads it. Monthly data would subtract each month's own mean here.
anomalies = sst - sst.sel(time=slice("1971", "2000")).mean("time")

model = pcastream.fit(anomalies, k=2, column_weights="coslat")
first = model.project(anomalies).sel(component=1).compute()
nino34 = anomalies.sel(latitude=slice(-5, 5), longitude=slice(190, 240)).mean(("latitude", "longitude")).compute()
correlation = float(xr.corr(first, nino34))

print(f"The first EOF explains {model.scree().pve[0]:.0%} of the variance.")
print(f"Its correlation with the Niño 3.4 index is {abs(correlation):.2f}.")
print("The strongest El Niño winters:", *first.sortby(-first * correlation).time.dt.year[:2].to_numpy())
model.plot_loadings()
plt.savefig("el-nino.png")
