"""A small made-up vSphere, in RVTools' columns."""

import csv

import openpyxl


def host(name, cluster="Prod", **cells):
    return {
        "Host": name,
        "Datacenter": "Köln",
        "Cluster": cluster,
        "in Maintenance Mode": False,
        "# CPU": 2,
        "Cores per CPU": 8,
        "# Cores": 16,
        "CPU usage %": 12,
        "# Memory": 262015,
        "Memory usage %": 40,
        "VI SDK Server": "vc1",
    } | cells


def vm(number, on="esx1", **cells):
    return {
        "VM": f"app-{number}",
        "Powerstate": "poweredOn",
        "Template": False,
        "CPUs": 4,
        "Memory": 16384,
        "Annotation": "two lines;\nof text, with marks",
        "Host": on,
        "VM ID": f"vm-{number}",
        "VI SDK Server": "vc1",
    } | cells


HOSTS = [host("esx1"), host("esx2"), host("esx3", **{"in Maintenance Mode": True})]
VMS = [
    vm(1, CPUs=12),
    vm(2, CPUs=12, VM="=Büro;+1"),
    vm(3, "esx2"),
    vm(4, "esx3", Powerstate="poweredOff"),
    vm(5, "esx2", Powerstate="suspended"),
    vm(6, Powerstate="poweredOff", Template=True),
    *[{}] * 300,
    vm(7, None, Powerstate="poweredOff"),
]


def grid(rows):
    header = list(dict.fromkeys(title for row in rows for title in row))
    return [header, *([row.get(title) for title in header] for row in rows)]


def workbook(path, hosts=HOSTS, vms=VMS, **others):
    book = openpyxl.Workbook()
    for title, rows in {"vInfo": vms, "vHost": hosts, **others}.items():
        sheet = book.create_sheet(title)
        for row in grid(rows):
            sheet.append(row)
        for cell in sheet["A"]:
            cell.data_type = "s"  # and no formula
    book.save(path)
    return path


def sheets(folder, hosts=HOSTS, vms=VMS, cell=str, delimiter=",", encoding="utf-8", **others):
    folder.mkdir()
    for title, rows in {"vInfo": vms, "vHost": hosts, **others}.items():
        with (folder / f"RVTools_tab{title}.csv").open("w", encoding=encoding, newline="") as file:
            texts = ([cell(each) if each is not None else "" for each in row] for row in grid(rows))
            csv.writer(file, delimiter=delimiter).writerows(texts)
    return folder
