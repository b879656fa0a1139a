from django.db import models


class Booking(models.Model):
    guest = models.CharField(max_length=50, unique=True)
    status = models.CharField(max_length=20, default="new")


class Charge(models.Model):
    guest = models.CharField(max_length=50)
    details = models.JSONField(default=dict)
    made_at = models.DateTimeField(auto_now_add=True)
