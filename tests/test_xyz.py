"""Plain and extended XYZ files."""

import numpy as np
import pytest
from ase.build import bulk, fcc111

import gnncheck
from gnncheck.xyz import read_structures

ATOMS = "O 0 0 0.12\nH 0 0.76 -0.48\nH 0 -0.76 -0.48\n"
WATER = f"3\nwater\n{ATOMS}"


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "file.xyz").write_bytes(text.encode(encoding))
        return read_structures(tmp_path / "file.xyz")

    return read_text


@pytest.mark.parametrize(
    "title",
    [
        "water, no pbc",
        "=== water ===",
        "Properties of water",
        "pbc=none",
        "Lattice energy",
        "O'Hare",
    ],
)
def test_a_plain_title_is_only_text(read, title):
    [water] = read(f"3\n{title}\n{ATOMS}")
    assert (water.numbers.tolist(), water.pbc.any(), water.info) == ([8, 1, 1], False, {})


def test_settings_in_a_plain_title_are_kept(read):
    [ion] = read(f"3\nwater ion, charge = 1, spin=2 (at 1 \u00c5)\n{ATOMS}", "latin-1")
    assert ion.info == {"charge": 1, "spin": 2}


@pytest.mark.parametrize(
    "atoms",
    [
        ATOMS.replace("O", "8").replace("H", "1"),
        ATOMS.replace("O", "O1").replace("H", "h2"),
        ATOMS.replace("0.12", "1.2D-1").replace("0.76", "7.6*^-1"),
        ATOMS.replace("\n", " 0.4\n").replace(" ", "\t"),
    ],
    ids=["atomic numbers", "labels", "exponents", "further columns"],
)
def test_atoms_are_read_as_programs_write_them(read, atoms):
    assert read(f"3\n\n{atoms}") == read(WATER)


@pytest.mark.parametrize("atoms", [bulk("Cu"), fcc111("Cu", (1, 1, 2), vacuum=4)])
def test_a_cell_may_follow_as_vectors(atoms, tmp_path):
    atoms.write(tmp_path / "copper.xyz", vec_cell=True)
    (tmp_path / "two.xyz").write_text((tmp_path / "copper.xyz").read_text() * 2)
    _, second = read_structures(tmp_path / "two.xyz")
    assert second.pbc.tolist() == atoms.pbc.tolist()
    assert np.allclose(second.cell[atoms.pbc], atoms.cell[atoms.pbc])


@pytest.mark.parametrize("columns", ["", "properties=species:S:1:pos:R:3"])
def test_a_lattice_makes_a_crystal_in_any_case_of_letters(read, columns):
    [ice] = read(f'3\nlattice="4 0 0 1 5 0 0 0 6" PBC="T T F" {columns}\n{ATOMS}')
    assert (ice.cell[1].tolist(), ice.pbc.tolist()) == ([1, 5, 0], [True, True, False])


def test_a_file_is_read_as_people_save_it(tmp_path):
    text = "\ufeff\n" + WATER + "\n\n" + WATER.replace("water", "")
    (tmp_path / "two.xyz").write_bytes(text.replace("\n", "\r\n").encode())
    assert [len(atoms) for atoms in read_structures(tmp_path / "two.xyz")] == [3, 3]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no structure"),
        ("title\n" + WATER, "where a number of atoms should"),
        (WATER.replace("3", "4", 1), "3 of its 4 atoms"),
        (WATER.replace("O", "Qq"), "is no element"),
        (WATER[:-6], "line 5.* cut short"),
        (WATER.replace("0.12", "0,12"), "line 3.* not three numbers"),
        (WATER.replace("water", 'Lattice="4 4 4"'), "nine numbers"),
        (WATER + "VEC2 4 0 0", "in order"),
        ("99999999\n", "over 100000 atoms"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, said):
    (tmp_path / "bad.xyz").write_text(text)
    with pytest.raises(gnncheck.InputError, match=said):
        read_structures(tmp_path / "bad.xyz")
