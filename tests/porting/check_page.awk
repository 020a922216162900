# Usage: awk -f check_page.awk ROWS.c... PAGE.md
# Each table row needs a ROW("its first name") that uses every Lockstep or cTensor name of the row,
# and each ROW needs a table row.
function complain(message) {
    print message
    failed = 1
}

FILENAME ~ /\.c$/ {
    if (/^ROW\("/) {
        split($0, parts, "\"")
        test = parts[2]
    }
    if (test != "")
        body[test] = body[test] " " $0 " "
    if (/^}/)
        test = ""
    next
}

/^\|---/ { in_table = 1; next }
!/^\|/ { in_table = 0 }
in_table {
    split($0, cells, " *[|] *")
    key = cells[2]
    gsub(/`|,.*/, "", key)
    rows++
    if (!(key in body)) {
        complain("no test for the row " key)
        next
    }
    listed[key] = 1
    pieces = split($0, quoted, "`")
    for (i = 2; i < pieces; i += 2) {
        name = quoted[i]
        code = body[key]
        sub(/^ ROW\("[^"]*"/, "", code)
        if (name ~ /^(lk|LK|cten|Tensor|TensorShape|nn|optim|clip|load)_/ &&
            code !~ "[^A-Za-z_]" name "[^A-Za-z_]")
            complain("the test of the row " key " does not use " name)
    }
}

END {
    for (key in body)
        if (!(key in listed))
            complain("no row for the test " key)
    print rows " rows"
    exit failed || rows == 0
}
