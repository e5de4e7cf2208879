# Reads lines of "in-place|separate|ours PAIR BYTES MICROSECONDS", and prints the
# table of scripts/compare.

# median sorts v[1..n].
function median(v, n,    i, j, x) {
	for (i = 2; i <= n; i++) {
		x = v[i]
		for (j = i - 1; j >= 1 && v[j] > x; j--) v[j + 1] = v[j]
		v[j + 1] = x
	}
	return (v[int((n + 1) / 2)] + v[int(n / 2) + 1]) / 2
}

{
	if (!($3 in seen)) sizes[++count] = $3
	seen[$3] = 1
	if ($2 > pairs) pairs = $2
	time[$1, $2, $3] = $4
}

# compare returns the median ratio, over the pairs, of one form of C against ours. It
# leaves their times and ratios in c, ours and ratios.
function compare(form, size,    p) {
	for (p = 1; p <= pairs; p++) {
		c[p] = time[form, p, size]
		ours[p] = time["ours", p, size]
		ratios[p] = c[p] / ours[p]
	}
	return median(ratios, pairs)
}

END {
	printf "%10s %12s %9s %12s %7s  %s\n", "bytes", "C (us)", "C's form", api " (us)", "ratio", "range"
	for (s = 1; s <= count; s++) {
		form = compare("in-place", sizes[s]) < compare("separate", sizes[s]) ? "in-place" : "separate"
		ratio = compare(form, sizes[s])
		printf "%10d %12.3f %9s %12.3f %7.2f  %.2f-%.2f\n", sizes[s], median(c, pairs), form, median(ours, pairs), ratio, ratios[1], ratios[pairs]
		logs += log(ratio)
		if (s == 1 || ratio < worst) worst = ratio
	}
	printf "geometric mean %.2f, worst size %.2f\n", exp(logs / count), worst
}
