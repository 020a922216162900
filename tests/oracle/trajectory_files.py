"""Writes travelling waves as PDEBench, The Well, reanalyses and river gauges store their data.

Each function returns the options that read its files, and what the files hold: every variable as
[trajectory, step, component, grid...], with NaN where a value is missing. A variable that does not
change with time has one step.
"""

import os
from types import SimpleNamespace

import h5py
import netCDF4
import numpy as np

FILL = -32767


def waves(seed, trajectories, steps, components, *grid):
    """Each step is the one before it, moved by one point along the last axis."""
    random = np.random.default_rng(seed)
    places = np.meshgrid(*(np.arange(n) / n for n in grid), indexing="ij")
    moved = np.arange(steps).reshape(-1, 1, *[1] * len(grid)) / grid[-1]
    each = (trajectories, 1, components, *[1] * len(grid))
    angle = 2 * np.pi * (sum(places) - moved + random.random(each))
    offset = seed + np.arange(components).reshape(each[2:])
    return ((1 + random.random(each)) * np.sin(angle) + offset).astype("f4")


def layout(path, inputs, targets, variables, times=None, grid=(), **options):
    """Of `inputs`, those that change with time are given the steps 0 and 1; `targets`, step 2."""
    windows = [name + ("@0:2" if variables[name].shape[1] > 1 else "") for name in inputs]
    options = {"x": ",".join(windows), "y": ",".join(f"{name}@2" for name in targets), **options}
    return SimpleNamespace(
        path=path,
        inputs=inputs,
        targets=targets,
        variables=variables,
        times=times,
        grid=grid,
        options=options,
    )


def burgers(path="burgers.hdf5", trajectories=8, steps=7, points=16, **storage):
    u = waves(1, trajectories, steps, 1, points)
    x, t = np.linspace(-1, 1, points, dtype="f4"), np.arange(steps + 1, dtype="f4") / 8
    with h5py.File(path, "w") as file:
        file.create_dataset("tensor", data=u[:, :, 0], **storage)
        file["x-coordinate"] = x
        file["t-coordinate"] = t  # PDEBench has one time too many
    variables = {"tensor": u, "x-coordinate": x.reshape(1, 1, 1, -1)}
    return layout(path, list(variables), ["tensor"], variables, t, [("x", x)], time_axis=1)


def fluid(path="fluid.hdf5", axes=3):
    names, size = ["density", "pressure", "Vx", "Vy", "Vz"][: 2 + axes], 8
    variables = {name: waves(i, 4, 6, 1, *[size] * axes) for i, name in enumerate(names)}
    grid = [(name, np.arange(size, dtype="f4") * (i + 1)) for i, name in enumerate("xyz"[:axes])]
    t = np.arange(7, dtype="f4") / 4
    with h5py.File(path, "w") as file:
        for name, values in variables.items():
            file[name] = values[:, :, 0]
        for name, values in [*grid, ("t", t)]:
            file[f"{name}-coordinate"] = values
    variables["y-coordinate"] = grid[1][1].reshape(1, 1, 1, 1, size, *[1] * (axes - 2))
    return layout(path, list(variables), names, variables, t, grid, time_axis=1)


def darcy(path="darcy.hdf5"):
    nu, x = waves(1, 8, 1, 1, 8, 8), np.arange(8, dtype="f4")
    with h5py.File(path, "w") as file:
        file["nu"], file["tensor"] = nu[:, 0, 0], nu[:, 0] ** 2
        file["x-coordinate"], file["y-coordinate"] = x, -x
    variables = {"nu": nu, "tensor": nu**2}
    return layout(path, ["nu"], ["tensor"], variables, None, [("x", x), ("y", -x)], y="tensor")


def reaction(path="reaction.h5"):
    data, t = waves(2, 11, 6, 2, 8, 12), np.arange(6, dtype="f4") / 2
    grid = [("x", np.arange(8, dtype="f4")), ("y", np.arange(12, dtype="f4") / 4)]
    with h5py.File(path, "w") as file:
        for i, trajectory in enumerate(data):
            group = file.create_group(f"{i:04}")
            group.create_dataset("data", data=np.moveaxis(trajectory, 1, -1), compression="gzip")
            for name, values in [*grid, ("t", t)]:
                group[f"grid/{name}"] = values
        file.create_group("notes")
    variables = {"/*/data": data, "/*/grid/y": grid[1][1].reshape(1, 1, 1, 1, -1)}
    return layout(path, list(variables), ["/*/data"], variables, t, grid)


def write_well(path, variables, rows, grid, t):
    with h5py.File(path, "w") as file:
        file.attrs.update(n_trajectories=rows.stop - rows.start, n_spatial_dims=2)
        file.create_group("boundary_conditions")
        file.create_group("dimensions").attrs["spatial_dims"] = [name for name, _ in grid]
        for name, values in [*grid, ("time", t)]:
            file[f"dimensions/{name}"] = values
            file[f"dimensions/{name}"].attrs.update(sample_varying=False, time_varying=False)
        for name, values in variables.items():
            by_sample, by_time = (size > 1 for size in values.shape[:2])
            stored = np.moveaxis(values, 2, -1)[rows if by_sample else 0]
            stored = stored if by_time else stored[:, 0] if by_sample else stored[0]
            tensor = {1: (), 2: (2,), 4: (2, 2)}[values.shape[2]]
            kept = stored.shape[: -3 if name.startswith("scalars") else -1]
            file[name] = stored.reshape(kept + tensor)
            file[name].attrs.update(sample_varying=by_sample, time_varying=by_time)
            if not name.startswith("scalars"):
                file[name].attrs["dim_varying"] = [size > 1 for size in values.shape[3:]]


def well(path="well"):
    """Six trajectories to train on, in two files, and two in each of the other folders. As many
    trajectories as steps and points would make sizes alone no guide."""
    grid = [("r", np.arange(8, dtype="f4") + 1), ("theta", np.arange(8, dtype="f4") / 8)]
    t = np.arange(8, dtype="f4") / 10
    variables = {
        "t0_fields/density": waves(1, 10, 8, 1, 8, 8),
        "t1_fields/velocity": waves(2, 10, 8, 2, 8, 8),
        "t2_fields/stress": waves(3, 10, 8, 4, 8, 8),
        "t0_fields/speed_of_sound": waves(4, 10, 1, 1, 8, 8),
        "t0_fields/forcing": waves(5, 1, 8, 1, 1, 8),
        "scalars/viscosity": np.arange(10, dtype="f4").reshape(10, 1, 1, 1, 1),
        "scalars/gravity": np.full((1, 1, 1, 1, 1), 9.5, "f4"),
    }
    files = {"train/a": (0, 4), "train/b": (4, 6), "test/a": (6, 8), "valid/a": (8, 10)}
    for name, rows in files.items():
        os.makedirs(f"{path}/{os.path.dirname(name)}", exist_ok=True)
        write_well(f"{path}/{name}.hdf5", variables, slice(*rows), grid, t)
    variables["dimensions/r"] = grid[0][1].reshape(1, 1, 1, -1, 1)
    return layout(path, list(variables), list(variables)[:3], variables, t, grid)


def write_netcdf(path, axes, variables, form="NETCDF4"):
    """`axes` has (values, attributes) by name, and `variables` (axes, values, attributes)."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        for name, (values, _) in axes.items():
            file.createDimension(name, len(values))
        own = {name: ((name,), *rest) for name, rest in axes.items()}
        for name, (along, values, attributes) in {**own, **variables}.items():
            fill = FILL if values.dtype == "i2" else None
            made = file.createVariable(name, values.dtype, along, fill_value=fill)
            made.set_auto_maskandscale(False)
            made.setncatts(attributes)
            made[...] = values


def reanalysis(path="era", months=(5, 1, 4, 6), form="NETCDF4"):
    """A file for each month and variable, packed and timed in its own way; land in the sea's."""
    os.makedirs(path, exist_ok=True)
    lat, lon, steps = np.linspace(70, -70, 8), np.arange(12) * 30.0, sum(months)
    space = {"lat": (lat, {"units": "degrees_north"}), "lon": (lon, {"units": "degrees_east"})}
    level = {"level": (np.array([850.0, 500, 250]), {"units": "hPa"})}
    variables = {"z": waves(50, 1, steps, 3, 8, 12), "sst": waves(280, 1, steps, 1, 8, 12)}
    variables["sst"][..., :2, :3] = np.nan
    for month, first in enumerate(np.cumsum([0, *months[:-1]])):
        since = {"units": f"hours since 2020-01-{first + 1:02} 00:00:00", "calendar": "standard"}
        time = {"time": (np.arange(months[month]) * 24.0, since)}
        for name, units, axes in (("z", "m", level | space), ("sst", "K", space)):
            values = variables[name][0, first : first + months[month]]
            scale, offset = 2.0 ** -(9 + month), float(np.round(np.nanmean(values)))
            packed = np.round((values - offset) / scale)
            values[...] = packed * scale + offset
            packed = np.nan_to_num(packed, nan=FILL).astype("i2")
            about = {"scale_factor": scale, "add_offset": offset, "units": units}
            stored = (("time", *axes), packed if name == "z" else packed[:, 0], about)
            write_netcdf(f"{path}/{name}_{month + 9}.nc", time | axes, {name: stored}, form)
    variables["orography"] = 100 * waves(3, 1, 1, 1, 8, 12)
    static = {"orography": (("lat", "lon"), variables["orography"][0, 0, 0], {"units": "m"})}
    write_netcdf(f"{path}/static.nc", space, static, form)
    variables["lat"] = lat.reshape(1, 1, 1, -1, 1)
    grid, times = [("lat", lat), ("lon", lon)], np.arange(steps) * 24.0
    options = {"join_files": True, "fill_missing": 280}
    return layout(path, list(variables), ["z", "sst"], variables, times, grid, **options)


def basins(path="basins", count=4, days=120):
    """Each river drains a store that rain fills and heat empties. The gauges and the thermometers
    fail at times, and the second file lacks ten days. Returns each file's variables."""
    os.makedirs(path, exist_ok=True)
    random, written = np.random.default_rng(0), []
    for basin in range(count):
        area, slope = 1 + random.random(), 0.3 + 0.3 * random.random()
        rain, heat = random.exponential(2, days), random.normal(10, 3, days)
        flow, store = np.zeros(days), 3.0
        for day in range(days):
            store = store * (1 - slope) + rain[day] * (1 - heat[day] / 40)
            flow[day] = area * slope * store
        flow[random.random(days) < 0.1] = np.nan
        heat[random.random(days) < 0.01] = np.nan
        kept = np.delete(np.arange(days), slice(50, 60) if basin == 1 else [])
        series = {"rain": rain[kept], "heat": heat[kept], "flow": flow[kept]}
        numbers = {"area": np.array(area), "slope": np.array(slope)}
        variables = {
            name: (("date",)[: values.ndim], values.astype("f4"), {})
            for name, values in (series | numbers).items()
        }
        date = {"date": (kept.astype("i4"), {"units": "days since 1990-01-01"})}
        write_netcdf(f"{path}/basin{basin}.nc", date, variables)
        written.append(
            {name: values for name, (_, values, _) in variables.items()} | {"date": kept}
        )
    return written


GRIDDED = [burgers, fluid, reaction, well, reanalysis]
