# Reads lines of "c|ours PAIR BYTES MICROSECONDS", and prints the table of
# scripts/compare.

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

END {
	printf "%10s %12s %12s %7s  %s\n", "bytes", "C (us)", api " (us)", "ratio", "range"
	for (s = 1; s <= count; s++) {
		for (p = 1; p <= pairs; p++) {
			c[p] = time["c", p, sizes[s]]
			ours[p] = time["ours", p, sizes[s]]
			ratios[p] = c[p] / ours[p]
		}
		ratio = median(ratios, pairs)
		printf "%10d %12.3f %12.3f %7.2f  %.2f-%.2f\n", sizes[s], median(c, pairs), median(ours, pairs), ratio, ratios[1], ratios[pairs]
		logs += log(ratio)
		if (s == 1 || ratio < worst) worst = ratio
	}
	printf "geometric mean %.2f, worst size %.2f\n", exp(logs / count), worst
}
