train: images
val: images
names:
- left_tip
- right_tip
