"""El Niño as the first EOF of Pacific winter sea-surface temperatures. The NetCDF file ships with the package eofs."""

from eofs.examples import example_data_path

import pcastream

sst = f"{example_data_path('sst_ndjfm_anom.nc')}/sst"
model = pcastream.fit(sst, k=2, column_weights="coslat")
first = model.project(sst, labelled=True).sel(component=1)
nino34 = model.patterns().sel(component=1, latitude=slice(-5, 5), longitude=slice(190, 240)).mean()

print(f"The first EOF explains {model.scree().pve[0]:.0%} of the variance.")
print(f"One standard deviation of it warms the Niño 3.4 region by {nino34:.2f} K.")
print("The strongest El Niño winters:", *first.sortby(-first).time.dt.year[:2].to_numpy())
model.plot_loadings().figure.savefig("el-nino.png")
